#include "storage/device/cuda/runtime.h"

#include <array>
#include <atomic>

#include "storage/base/error.h"
#include "storage/base/fork.h"
#include "storage/device/cuda/cuda_device.h"

namespace mxpool {
namespace {

std::atomic<bool> started{false};
std::atomic<bool> forked{false};
const bool kForkHandler = OnFork({nullptr, nullptr, [] { forked = started.load(); }});

// The runtime and the driver number these errors alike.
bool EndsTheContext(int code) {
  return code == cudaErrorECCUncorrectable || code == cudaErrorIllegalAddress ||
         code == cudaErrorLaunchTimeout || code == cudaErrorAssert ||
         (code >= cudaErrorHardwareStackError && code <= cudaErrorLaunchFailure);
}

[[noreturn]] void Fail(int code, const char* call) {
  std::string message = StrCat(call, " failed with CUDA error ", code, " (",
                               cudaGetErrorString(static_cast<cudaError_t>(code)), ")");
  if (EndsTheContext(code)) {
    message += ". This error is sticky: the GPU cannot be used again until the process restarts";
  } else if (code == cudaErrorMemoryAllocation) {
    message +=
        ". The driver found no free GPU memory for its own use, so the memory is held outside "
        "this process or by another library in it; nvidia-smi shows how much";
  }
  throw Error(message);
}

template <typename Function>
void Find(Function& function, const char* name) {
  constexpr unsigned kApiVersion = 12000;
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  MXPOOL_CUDA(cudaGetDriverEntryPointByVersion, name, &address, kApiVersion, cudaEnableDefault,
              nullptr);
#else
  MXPOOL_CUDA(cudaGetDriverEntryPoint, name, &address, cudaEnableDefault, nullptr);
#endif
  if (address == nullptr) {
    throw Error(StrCat("the NVIDIA driver lacks ", name, " of API version ", kApiVersion));
  }
  function = reinterpret_cast<Function>(address);
}

DriverCalls FindDriverCalls() {
  DriverCalls calls{};
#define MXPOOL_FIND(name) Find(calls.name, #name)
  MXPOOL_FIND(cuCtxGetCurrent);
  MXPOOL_FIND(cuCtxPushCurrent);
  MXPOOL_FIND(cuCtxPopCurrent);
  MXPOOL_FIND(cuDevicePrimaryCtxRetain);
  MXPOOL_FIND(cuDeviceGet);
  MXPOOL_FIND(cuDeviceGetAttribute);
  MXPOOL_FIND(cuDeviceCanAccessPeer);
  MXPOOL_FIND(cuMemGetAllocationGranularity);
  MXPOOL_FIND(cuMemAddressReserve);
  MXPOOL_FIND(cuMemAddressFree);
  MXPOOL_FIND(cuMemCreate);
  MXPOOL_FIND(cuMemRelease);
  MXPOOL_FIND(cuMemMap);
  MXPOOL_FIND(cuMemUnmap);
  MXPOOL_FIND(cuMemSetAccess);
#undef MXPOOL_FIND
  return calls;
}

cudaError_t QueryDeviceCount(int& count) {
  const cudaError_t status = cudaGetDeviceCount(&count);
  IgnoreFailure(status);
  if (status != cudaSuccess) count = 0;
  if (count > 0) started = true;
  return status;
}

// The context is never released, since devices live until the process ends. So it does no harm if
// two threads race to retain it.
CUcontext PrimaryContext(int id) {
  static std::array<std::atomic<CUcontext>, kMaxGpus> contexts{};
  CUcontext context = contexts.at(id);
  if (context != nullptr) return context;
  CUdevice device = 0;
  MXPOOL_CUDA(Driver().cuDeviceGet, &device, id);
  MXPOOL_CUDA(Driver().cuDevicePrimaryCtxRetain, &context, device);
  return contexts[id] = context;
}

}  // namespace

const DriverCalls& Driver() {
  static const DriverCalls calls = FindDriverCalls();
  return calls;
}

void IgnoreFailure(cudaError_t status) noexcept {
  // Clears the thread's last error, which would otherwise be blamed on the next launch.
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
}

void CheckCuda(cudaError_t status, const char* call) {
  IgnoreFailure(status);
  if (status != cudaSuccess) Fail(status, call);
}

void CheckCuda(CUresult status, const char* call) {
  if (status != CUDA_SUCCESS) Fail(status, call);
}

bool Granted(cudaError_t status, const char* call) {
  IgnoreFailure(status);
  if (status != cudaErrorMemoryAllocation) CheckCuda(status, call);
  return status == cudaSuccess;
}

bool Granted(CUresult status, const char* call) {
  if (status != CUDA_ERROR_OUT_OF_MEMORY) CheckCuda(status, call);
  return status == CUDA_SUCCESS;
}

int CountCudaDevices() {
  int count = 0;
  if (!forked) QueryDeviceCount(count);
  return count;
}

void RequireCudaDevice(int id) {
  int count = 0;
  const cudaError_t status = QueryDeviceCount(count);
  if (id < count) return;
  const std::string unusable = StrCat(Context::Gpu(id), " cannot be used: ");
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    int version = 0;
    IgnoreFailure(cudaDriverGetVersion(&version));
    if (version == 0 || status == cudaErrorStubLibrary) {
      throw Error(unusable + "the NVIDIA driver is missing. Install it, or use cpu()");
    }
    throw Error(StrCat(unusable, "the NVIDIA driver supports CUDA ", version / 1000,
                       ", and this build needs CUDA ", CUDART_VERSION / 1000,
                       ". Update the driver, or use cpu()"));
  }
  if (status != cudaErrorNoDevice) CheckCuda(status, "cudaGetDeviceCount");
  throw Error(StrCat(unusable, "the driver shows ", count, count == 1 ? " GPU" : " GPUs",
                     " to this process"));
}

bool ForkedAfterCudaStarted() { return forked; }

void RefuseCudaAfterFork() {
  if (forked) {
    throw Error(
        "GPUs cannot be used in a process that was forked after CUDA had started. Use cpu() here, "
        "or start the process with multiprocessing's 'spawn' method");
  }
}

CurrentDevice::CurrentDevice(int id) {
  RefuseCudaAfterFork();
  CUcontext primary = PrimaryContext(id);
  CUcontext current = nullptr;
  MXPOOL_CUDA(Driver().cuCtxGetCurrent, &current);
  if (current == primary) return;
  // The runtime follows the driver's stack of contexts. cudaSetDevice would overwrite its top.
  MXPOOL_CUDA(Driver().cuCtxPushCurrent, primary);
  pushed_ = true;
}

CurrentDevice::~CurrentDevice() {
  CUcontext popped = nullptr;
  if (pushed_) IgnoreFailure(Driver().cuCtxPopCurrent(&popped));
}

}  // namespace mxpool
