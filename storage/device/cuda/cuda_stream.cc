#include "storage/device/cuda/cuda_stream.h"

namespace mxpool {

class CudaEvents::Borrowed final : public Event {
 public:
  explicit Borrowed(CudaEvents& owner) : owner_(owner) {
    const CurrentDevice current(owner.device_);
    const std::lock_guard lock(owner.mutex_);
    if (owner.idle_.empty()) {
      owner.idle_.reserve(owner.created_ + 1);  // so that giving it back cannot throw
      MXPOOL_CUDA(cudaEventCreateWithFlags, &native_, cudaEventDisableTiming);
      ++owner.created_;
    } else {
      native_ = owner.idle_.back();
      owner.idle_.pop_back();
    }
  }

  ~Borrowed() override {
    if (ForkedAfterCudaStarted()) return;  // the mutex may belong to a thread that is gone
    const std::lock_guard lock(owner_.mutex_);
    owner_.idle_.push_back(native_);
  }

  cudaEvent_t native() const { return native_; }

  void Record(Stream& stream) override {
    const CurrentDevice current(owner_.device_);
    MXPOOL_CUDA(cudaEventRecord, native_, CudaStream::Native(stream));
  }

  void MakeWait(Stream& stream) override {
    const CurrentDevice current(stream.context().id);
    MXPOOL_CUDA(cudaStreamWaitEvent, CudaStream::Native(stream), native_, 0);
  }

  void Synchronize() override {
    const CurrentDevice current(owner_.device_);
    MXPOOL_CUDA(cudaEventSynchronize, native_);
  }

 private:
  CudaEvents& owner_;
  cudaEvent_t native_ = nullptr;
};

CudaEvents::~CudaEvents() {
  for (cudaEvent_t event : idle_) IgnoreFailure(cudaEventDestroy(event));
}

std::unique_ptr<Event> CudaEvents::Take() { return std::make_unique<Borrowed>(*this); }

void CudaEvents::Order(cudaStream_t waiter, cudaStream_t other) {
  const CurrentDevice current(device_);
  const Borrowed event(*this);
  MXPOOL_CUDA(cudaEventRecord, event.native(), other);
  MXPOOL_CUDA(cudaStreamWaitEvent, waiter, event.native(), 0);
}

CudaStream::CudaStream(int device, int index, CudaEvents& events)
    : Stream(Context::Gpu(device), index), events_(events) {
  const CurrentDevice current(device);
  MXPOOL_CUDA(cudaStreamCreateWithFlags, &native_, cudaStreamNonBlocking);
}

CudaStream::~CudaStream() { IgnoreFailure(cudaStreamDestroy(native_)); }

void CudaStream::StartCopy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const CurrentDevice current(context().id);
  MXPOOL_CUDA(cudaMemcpyAsync, to, from, bytes, kind, native_);
}

void CudaStream::StartUpload(void* device, const void* host, size_t bytes) {
  StartCopy(device, host, bytes, cudaMemcpyHostToDevice);
  uploaded_ += bytes;
}

void CudaStream::StartDownload(void* host, const void* device, size_t bytes) {
  StartCopy(host, device, bytes, cudaMemcpyDeviceToHost);
  downloaded_ += bytes;
}

uint64_t CudaStream::WaitForNative(cudaStream_t other) {
  events_.Order(native_, other);
  return ++num_waits_;
}

void CudaStream::WaitFor(Stream& other) {
  static_cast<CudaStream&>(other).catch_up_();
  WaitForNative(Native(other));
}

// Our streams are non-blocking, so CUDA does not order them after the legacy stream by itself.
void CudaStream::WaitForDefaultStream() { events_.Order(native_, cudaStreamLegacy); }

void CudaStream::Synchronize() {
  const CurrentDevice current(context().id);
  catch_up_();
  MXPOOL_CUDA(cudaStreamSynchronize, native_);
}

}  // namespace mxpool
