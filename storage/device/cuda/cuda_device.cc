#include "storage/device/cuda/cuda_device.h"

#include <algorithm>
#include <vector>

#include "storage/base/arithmetic.h"
#include "storage/base/text.h"
#include "storage/device/cuda/cuda_pages.h"
#include "storage/device/cuda/cuda_stream.h"
#include "storage/device/cuda/kernel_loaders.h"
#include "storage/device/host/host_memory.h"

namespace mxpool {
namespace {

// Launches and page tables take device memory too.
constexpr size_t kLeastHeadroom = 32 * kMiB;
constexpr int kDefaultReservePercent = 5;

size_t ChooseHeadroom(MemoryInfo memory) {
  const std::optional<int> asked = IntegerEnvironment("MXNET_GPU_MEM_POOL_RESERVE", 0, 100);
  size_t reserve = memory.total * asked.value_or(kDefaultReservePercent) / 100;
  // If other programs have nearly filled the GPU, the default reserve must not take all the rest.
  if (!asked) reserve = std::min(reserve, memory.free / 2);
  return std::max(reserve, kLeastHeadroom);
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int id) : id_(id), events_(id), pages_(*this, id) {
    cudaDeviceProp properties{};
    MXPOOL_CUDA(cudaGetDeviceProperties, &properties, id);
    name_ = properties.name;
    const std::string_view uuid(properties.uuid.bytes, sizeof(properties.uuid.bytes));
    identity_ = std::hash<std::string_view>()(uuid) | 1;
    integrated_ = properties.integrated != 0;
    for (int index = 0; index < kStreamsPerDevice; ++index) {
      streams_.push_back(std::make_unique<CudaStream>(id, index, events_));
    }
    LoadKernels(*streams_[kComputeStream]);
    headroom_ = ChooseHeadroom(CudaDevice::memory());
  }

  Context context() const override { return Context::Gpu(id_); }
  std::string name() const override { return name_; }
  uint64_t identity() const override { return identity_; }
  size_t headroom() const override { return headroom_; }
  bool uses_host_memory() const override { return integrated_; }
  PageSource& pages() override { return pages_; }
  Stream& stream(int index) override { return *streams_.at(index); }
  std::unique_ptr<Event> NewEvent() override { return events_.Take(); }

  MemoryInfo memory() const override {
    // On an integrated GPU, CUDA counts the file cache as used and knows nothing of cgroups.
    if (integrated_) return HostMemory();
    const CurrentDevice current(id_);
    MemoryInfo memory;
    MXPOOL_CUDA(cudaMemGetInfo, &memory.free, &memory.total);
    return memory;
  }

  Traffic traffic() const override {
    Traffic total;
    for (const auto& stream : streams_) {
      total.to_device += stream->traffic().to_device;
      total.to_host += stream->traffic().to_host;
    }
    return total;
  }

  void Synchronize() override {
    const CurrentDevice current(id_);
    CheckCuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

 private:
  int id_;
  std::string name_;
  uint64_t identity_ = 0;
  bool integrated_ = false;
  size_t headroom_ = 0;
  CudaEvents events_;
  CudaPages pages_;
  std::vector<std::unique_ptr<CudaStream>> streams_;
};

}  // namespace

std::unique_ptr<Device> StartCudaDevice(int id) {
  RequireCudaDevice(id);
  const CurrentDevice current(id);  // also for the destructors, if the start fails
  return std::make_unique<CudaDevice>(id);
}

}  // namespace mxpool
