#include <unordered_map>

#include "storage/device/cuda/cuda_device.h"
#include "storage/device/cuda/cuda_stream.h"

namespace mxpool {
namespace {

constexpr size_t kMostRemembered = 1024;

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
  explicit CudaForeignStreams(Device& device)
      : device_(device),
        id_(device.context().id),
        relay_(static_cast<CudaStream&>(device.stream(kRelayStream))) {}

  Stream& relay() override { return relay_; }

  bool IsCapturing(void* stream) override {
    const CurrentDevice current(id_);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    MXPOOL_CUDA(cudaStreamIsCapturing, Native(stream), &status);
    return status != cudaStreamCaptureStatusNone;
  }

  void LeadRelay(void* stream) override {
    const std::lock_guard lock(mutex_);
    uint64_t& followed = FollowedBy(stream);
    if (relay_.WaitForNative(Native(stream)) == followed + 1) ++followed;
  }

  void FollowRelay(void* stream) override {
    const std::lock_guard lock(mutex_);
    uint64_t& followed = FollowedBy(stream);
    const uint64_t waits = relay_.num_waits();
    if (followed != waits) relay_.MakeWait(Native(stream));
    followed = waits;
  }

  std::unique_ptr<ForeignMark> Mark(void* stream) override {
    if (IsCapturing(stream)) return std::make_unique<DeviceMark>(device_);
    return std::make_unique<EventMark>(id_, Native(stream));
  }

 private:
  // How many of the relay's waits this stream is already ordered after. The key is the stream's id,
  // because handles are reused.
  uint64_t& FollowedBy(void* stream) {
    const CurrentDevice current(id_);
    unsigned long long id = 0;
    MXPOOL_CUDA(cudaStreamGetId, Native(stream), &id);
    if (followed_.size() > kMostRemembered) followed_.clear();
    return followed_[id];
  }

  Device& device_;
  const int id_;
  CudaStream& relay_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, uint64_t> followed_;
};

}  // namespace

std::unique_ptr<ForeignStreams> NewForeignStreams(Device& device) {
  return std::make_unique<CudaForeignStreams>(device);
}

}  // namespace mxpool
