#include "ops/engine/plan/uploader.h"

#include <algorithm>
#include <utility>

#include "ops/engine/plan/interrupt.h"
#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

// Below this, a blocking copy takes less time than setting up a ring.
constexpr size_t kLeastUploadBytes = kMiB;
// One slot being filled, one on the link, and two more for when the compute stream is busy.
constexpr size_t kSlots = 4;
// Long enough for the link's full speed, and short enough to start the overlap soon.
constexpr size_t kMostSlotBytes = 8 * kMiB;
constexpr size_t kLeastSlotBytes = kMiB;
// A ring only adds speed, so it takes at most a quarter of the room and leaves the rest for what
// the pass must have.
constexpr size_t kRingsPerRoom = 4;

constexpr NamedOwner kSlotOwner("a slot for uploads to a GPU");

}  // namespace

Uploader::~Uploader() {
  if (link_ != nullptr) link_->Drain();
}

bool Uploader::StartFor(size_t bytes) {
  if (link_ == nullptr && bytes >= kLeastUploadBytes) {
    Pool& pool = Pool::Get(compute_.context());
    link_ = &pool.device().stream(kUploadStream);
    const size_t room =
        std::min(is_direct_ ? SIZE_MAX : pool.room(), Pool::Get(Context::Cpu()).room());
    if (is_direct_) link_->WaitFor(compute_);  // kernels may still use the destination
    slot_bytes_ = kMostSlotBytes;
    while (slot_bytes_ * kSlots * kRingsPerRoom > room) slot_bytes_ /= 2;
    if (slot_bytes_ >= kLeastSlotBytes) AddSlot();
  }
  return !slots_.empty();
}

bool Uploader::AddSlot() {
  Pool& pool = Pool::Get(compute_.context());
  Slot slot;
  slot.arrived = pool.device().NewEvent();
  slot.placed = pool.device().NewEvent();
  slot.pinned = TryAllocate(Context::Pinned(), slot_bytes_, kSlotOwner);
  if (slot.pinned == nullptr) return false;
  if (!is_direct_) {
    // The link is the first to use the block, and the compute stream the last.
    slot.device = {static_cast<std::byte*>(pool.TryAllocate(slot_bytes_, *link_, &kSlotOwner)),
                   ReturnToPool{&pool}};
    if (slot.device == nullptr) return false;
  }
  slots_.push_back(std::move(slot));
  return true;
}

// The ring grows during its first round, so a short upload takes only the slots that it fills.
Uploader::Slot& Uploader::NextSlot() {
  if (sent_ == slots_.size() && sent_ < kSlots) AddSlot();
  return slots_[sent_++ % slots_.size()];
}

void Uploader::Send(std::byte* to, size_t bytes, const std::function<void(std::byte*)>& fill) {
  Slot& slot = NextSlot();
  if (slot.was_used) slot.arrived->Synchronize();
  fill(slot.pinned.get());
  Carry(slot, to, slot.pinned.get(), bytes);
}

void Uploader::SendPinned(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += slot_bytes_) {
    CheckInterrupt();
    Carry(NextSlot(), to + done, from + done, std::min(slot_bytes_, bytes - done));
  }
}

void Uploader::Carry(Slot& slot, std::byte* to, const std::byte* from, size_t bytes) {
  if (slot.was_used && !is_direct_) slot.placed->MakeWait(*link_);
  slot.was_used = true;
  link_->StartUpload(is_direct_ ? to : slot.device.get(), from, bytes);
  slot.arrived->Record(*link_);
  slot.arrived->MakeWait(compute_);
  if (is_direct_) return;
  const Shape all{static_cast<int64_t>(bytes)};
  Gather(compute_, DType::kUint8, slot.device.get(), all, WholeRegion(all), to);
  slot.placed->Record(compute_);
}

}  // namespace mxpool
