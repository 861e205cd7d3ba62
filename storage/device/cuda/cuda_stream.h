#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "storage/device/cuda/runtime.h"
#include "storage/device/device.h"

namespace mxpool {

// One GPU's events. They are reused, so a read in steady state creates and destroys none.
class CudaEvents {
 public:
  explicit CudaEvents(int device) : device_(device) {}
  ~CudaEvents();

  std::unique_ptr<Event> Take();
  // Makes `waiter`'s later work wait for all the work queued on `other` so far.
  void Order(cudaStream_t waiter, cudaStream_t other);

 private:
  class Borrowed;

  int device_;
  std::mutex mutex_;
  std::vector<cudaEvent_t> idle_;
  size_t created_ = 0;
};

class CudaStream final : public Stream {
 public:
  CudaStream(int device, int index, CudaEvents& events);
  ~CudaStream() override;

  static cudaStream_t Native(Stream& stream) { return static_cast<CudaStream&>(stream).native_; }

  void StartUpload(void* device, const void* host, size_t bytes) override;
  void StartDownload(void* host, const void* device, size_t bytes) override;
  void WaitFor(Stream& other) override;
  void Synchronize() override;

  // `catch_up` queues waits that were put off. It runs before anything waits for this stream.
  void BeforeEachWait(std::function<void()> catch_up) { catch_up_ = std::move(catch_up); }
  // Orders this stream after `other`, and returns the new num_waits().
  uint64_t WaitForNative(cudaStream_t other);
  void MakeWait(cudaStream_t other) { events_.Order(other, native_); }
  // How many times this stream has been ordered after another stream.
  uint64_t num_waits() const { return num_waits_; }

  Traffic traffic() const { return {uploaded_, downloaded_}; }

 private:
  void WaitForDefaultStream() override;
  void StartCopy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);

  CudaEvents& events_;
  cudaStream_t native_ = nullptr;
  std::function<void()> catch_up_ = [] {};
  std::atomic<uint64_t> uploaded_{0};
  std::atomic<uint64_t> downloaded_{0};
  std::atomic<uint64_t> num_waits_{0};
};

}  // namespace mxpool
