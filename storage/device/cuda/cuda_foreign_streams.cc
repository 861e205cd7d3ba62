#include <array>
#include <unordered_map>

#include "storage/base/arithmetic.h"
#include "storage/base/error.h"
#include "storage/base/fork.h"
#include "storage/device/cuda/cuda_device.h"
#include "storage/device/cuda/cuda_stream.h"

namespace mxpool {
namespace {

cudaStream_t Native(void* stream) {
  return stream != nullptr ? static_cast<cudaStream_t>(stream) : cudaStreamLegacy;
}

class EventMark final : public ForeignMark {
 public:
  EventMark(int device, cudaStream_t stream) : device_(device) {
    const CurrentDevice current(device);
    cudaEvent_t event = nullptr;
    MXPOOL_CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    event_.reset(event);
    MXPOOL_CUDA(cudaEventRecord, event, stream);
  }

  bool IsReached(bool wait) override {
    const CurrentDevice current(device_);
    const cudaError_t status = (wait ? cudaEventSynchronize : cudaEventQuery)(event_.get());
    if (status == cudaErrorNotReady) {
      IgnoreFailure(status);
      return false;
    }
    CheckCuda(status, wait ? "cudaEventSynchronize" : "cudaEventQuery");
    return true;
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const { IgnoreFailure(cudaEventDestroy(event)); }
  };

  int device_;
  std::unique_ptr<CUevent_st, Destroy> event_;
};

// A stream that is being captured into a CUDA graph cannot take our events, so this mark waits for
// the whole device.
class DeviceMark final : public ForeignMark {
 public:
  explicit DeviceMark(Device& device) : device_(device) {}

  bool IsReached(bool wait) override {
    if (wait) device_.Synchronize();
    return wait;
  }

 private:
  Device& device_;
};

class CudaForeignStreams final : public ForeignStreams {
 public:
  explicit CudaForeignStreams(Device& device) : device_(device), id_(device.context().id) {
    held_[cudaStreamLegacy].holds = 1;
    for (int index = kFirstRelayStream; index < kStreamsPerDevice; ++index) {
      auto& relay = static_cast<CudaStream&>(device.stream(index));
      relay.BeforeEachWait([this, &relay] {
        const std::lock_guard lock(mutex_);
        CatchUp(relay, nullptr);
      });
    }
  }

  // Streams that share a relay only wait for each other more often.
  CudaStream& RelayOf(void* stream) override {
    constexpr int kShared = kStreamsPerDevice - kFirstRelayStream - 1;
    const uint64_t mixed = AddressOf(stream) * 0x9E3779B97F4A7C15 >> 32;
    const int place =
        Native(stream) == cudaStreamLegacy ? 0 : 1 + static_cast<int>(mixed % kShared);
    return static_cast<CudaStream&>(device_.stream(kFirstRelayStream + place));
  }

  bool IsCapturing(void* stream) override {
    if (Native(stream) == cudaStreamLegacy) return false;  // CUDA cannot capture it
    const CurrentDevice current(id_);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    MXPOOL_CUDA(cudaStreamIsCapturing, Native(stream), &status);
    return status != cudaStreamCaptureStatusNone;
  }

  HeldStream Hold(void* stream) override {
    const std::lock_guard lock(mutex_);
    // On another thread, that handle names another stream.
    if (stream != cudaStreamPerThread) ++held_[Native(stream)].holds;
    return {stream, Releaser{this}};
  }

  bool LeadRelay(void* stream) override {
    const std::lock_guard lock(mutex_);
    if (const auto found = held_.find(Native(stream)); found != held_.end()) {
      found->second.is_ahead = true;
      return true;
    }
    if (IsCapturing(stream)) return false;
    WaitNow(Native(stream));
    return true;
  }

  void FollowRelay(void* stream) override {
    CudaStream& relay = RelayOf(stream);
    const std::lock_guard lock(mutex_);
    CatchUp(relay, Native(stream));
    const uint64_t waits = relay.num_waits();
    const auto found = held_.find(Native(stream));
    if (found == held_.end() || found->second.followed != waits) relay.MakeWait(Native(stream));
    if (found != held_.end()) found->second.followed = waits;
  }

  std::unique_ptr<ForeignMark> Mark(void* stream) override {
    if (IsCapturing(stream)) return std::make_unique<DeviceMark>(device_);
    return std::make_unique<EventMark>(id_, Native(stream));
  }

 private:
  struct Held {
    int64_t holds = 0;
    bool is_ahead = false;  // it has freed a block since its relay last waited for it
    uint64_t followed = 0;  // how many of the relay's waits it is ordered after
  };

  void Release(void* stream) noexcept override {
    const std::lock_guard lock(mutex_);
    const auto found = held_.find(Native(stream));
    if (found == held_.end() || --found->second.holds > 0) return;
    if (!held_.extract(found).mapped().is_ahead) return;
    try {
      if (!IsCapturing(stream)) return WaitNow(Native(stream));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
    // No event marks the stream's work, and it may be gone by the time that one is needed.
    owes_device_wait_[RelayOf(stream).index()] = true;
  }

  // Makes the stream's relay wait for it.
  void WaitNow(cudaStream_t stream) {
    const uint64_t waits = RelayOf(stream).WaitForNative(stream);
    const auto found = held_.find(stream);
    if (found == held_.end()) return;
    found->second.is_ahead = false;
    if (found->second.followed + 1 == waits) found->second.followed = waits;
  }

  // Queues the waits that the relay has put off, except for a stream that need not wait for itself.
  void CatchUp(CudaStream& relay, cudaStream_t except) {
    for (const auto& [stream, held] : held_) {
      if (!held.is_ahead || stream == except || &RelayOf(stream) != &relay) continue;
      if (IsCapturing(stream)) {
        throw Unsupported(
            "mxpool cannot reuse memory that a stream has freed while that stream is captured into "
            "a CUDA graph. Try again after the capture");
      }
      WaitNow(stream);
    }
    if (owes_device_wait_[relay.index()]) device_.Synchronize();
    owes_device_wait_[relay.index()] = false;
  }

  Device& device_;
  const int id_;
  ResetByFork<std::mutex> mutex_;
  std::unordered_map<cudaStream_t, Held> held_;
  std::array<bool, kStreamsPerDevice> owes_device_wait_{};
};

}  // namespace

std::unique_ptr<ForeignStreams> NewForeignStreams(Device& device) {
  return std::make_unique<CudaForeignStreams>(device);
}

}  // namespace mxpool
