#include "storage/device/device.h"

#include <dlfcn.h>

#include "storage/base/fork.h"
#include "storage/device/cuda/cuda_device.h"
#include "storage/device/host/host_device.h"
#include "storage/device/per_device.h"

namespace mxpool {
namespace {

PerDevice<Device> devices;

void LockDevices() { devices.creation_mutex().lock(); }
void UnlockDevices() { devices.creation_mutex().unlock(); }
const bool kForkHandlers = OnFork({LockDevices, UnlockDevices, UnlockDevices});

std::unique_ptr<Device> Start(Context context) {
  if (!context.is_gpu()) return StartHostDevice();
  if constexpr (kWithCuda) return StartCudaDevice(context.id);
  const bool has_driver = dlopen("libcuda.so.1", RTLD_LAZY) != nullptr;
  throw Error(StrCat(context,
                     " cannot be used: ", has_driver ? "" : "the NVIDIA driver is missing, and ",
                     "this mxpool was built without CUDA. With a driver and the CUDA toolkit "
                     "installed, build it again"));
}

}  // namespace

Device& Device::Get(Context context) {
  if constexpr (kWithCuda) {
    if (context.is_gpu()) RefuseCudaAfterFork();
  }
  return devices.Get(context, [&] { return Start(context); });
}

int NumGpus() {
  if constexpr (kWithCuda) return CountCudaDevices();
  return 0;
}

void WaitAll() {
  devices.ForEachExisting([](Device& device) {
    // NumGpus() starts the driver, so it is tested second. It returns 0 in a forked child.
    if (device.context().is_gpu() && NumGpus() > 0) device.stream(kComputeStream).Synchronize();
  });
}

PageSource* PinnedPages() {
  if constexpr (kWithCuda) return &CudaPinnedPages();
  return nullptr;
}

}  // namespace mxpool
