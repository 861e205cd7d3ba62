#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "storage/pool/allocation.h"

namespace mxpool {

// Carries one pass's values from the host to a GPU, through a ring of slots. The host fills one
// slot while the link (the upload stream) carries another and kernels work on earlier values. The
// link writes to a slot, not to the destination, because the destination is usually scratch that
// queued kernels have yet to read.
class Uploader {
 public:
  explicit Uploader(Stream& compute) : compute_(compute) {}
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader();

  // For a pass that only uploads, and writes each address once. The link then writes straight to
  // the destination, and slots take no memory on the GPU. Call it before any upload.
  void SkipDeviceSlots() { is_direct_ = true; }

  // Returns whether there is a ring. The first large upload starts one, if the budgets have room to
  // spare.
  bool StartFor(size_t bytes);
  size_t slot_bytes() const { return slot_bytes_; }

  // Send and SendPinned both put their values at `to`, in the compute stream's order.
  // `fill` writes at most slot_bytes() to the pinned memory that it is given.
  void Send(std::byte* to, size_t bytes, const std::function<void(std::byte*)>& fill);
  // Takes any size. `from` must stay unchanged until the uploader is destroyed.
  void SendPinned(std::byte* to, const std::byte* from, size_t bytes);

 private:
  struct Slot {
    Allocation pinned;
    Allocation device;
    std::unique_ptr<Event> arrived;  // the values are on the GPU, so `pinned` is free
    std::unique_ptr<Event> placed;   // the values are at the destination, so `device` is free
    bool was_used = false;
  };

  bool AddSlot();
  Slot& NextSlot();
  void Carry(Slot& slot, std::byte* to, const std::byte* from, size_t bytes);

  Stream& compute_;
  Stream* link_ = nullptr;  // set by the first large upload, even if that gets no ring
  bool is_direct_ = false;
  size_t slot_bytes_ = 0;
  std::vector<Slot> slots_;
  size_t sent_ = 0;
};

}  // namespace mxpool
