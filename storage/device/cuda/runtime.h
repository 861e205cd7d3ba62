// Starting CUDA, checking its calls, and choosing the device that they go to.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include <string>

#define MXPOOL_CUDA(call, ...) ::mxpool::CheckCuda(call(__VA_ARGS__), #call)

namespace mxpool {

// The driver API, looked up through the runtime, so that nothing links libcuda and the library
// loads without it.
struct DriverCalls {
  PFN_cuCtxGetCurrent_v4000 cuCtxGetCurrent;
  PFN_cuCtxPushCurrent_v4000 cuCtxPushCurrent;
  PFN_cuCtxPopCurrent_v4000 cuCtxPopCurrent;
  PFN_cuDevicePrimaryCtxRetain_v7000 cuDevicePrimaryCtxRetain;
  PFN_cuDeviceGet_v2000 cuDeviceGet;
  PFN_cuDeviceGetAttribute_v2000 cuDeviceGetAttribute;
  PFN_cuDeviceCanAccessPeer_v4000 cuDeviceCanAccessPeer;
  PFN_cuMemGetAllocationGranularity_v10020 cuMemGetAllocationGranularity;
  PFN_cuMemAddressReserve_v10020 cuMemAddressReserve;
  PFN_cuMemAddressFree_v10020 cuMemAddressFree;
  PFN_cuMemCreate_v10020 cuMemCreate;
  PFN_cuMemRelease_v10020 cuMemRelease;
  PFN_cuMemMap_v10020 cuMemMap;
  PFN_cuMemUnmap_v10020 cuMemUnmap;
  PFN_cuMemSetAccess_v10020 cuMemSetAccess;
};
const DriverCalls& Driver();

// These throw Error, naming the call, unless it succeeded.
void CheckCuda(cudaError_t status, const char* call);
void CheckCuda(CUresult status, const char* call);

// Like CheckCuda, but a lack of memory returns false instead of throwing.
bool Granted(cudaError_t status, const char* call);
bool Granted(CUresult status, const char* call);

// For calls that undo work while another error is on its way to the caller.
void IgnoreFailure(cudaError_t status) noexcept;
inline void IgnoreFailure(CUresult /*status*/) noexcept {}

// Throws, with the reason, if this machine has no GPU of that number.
void RequireCudaDevice(int id);

bool ForkedAfterCudaStarted();

// Makes a GPU's primary context current, and afterwards leaves the thread as it was: with another
// GPU's context, with one that its program created, or with none.
class CurrentDevice {
 public:
  explicit CurrentDevice(int id);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  bool pushed_ = false;
};

}  // namespace mxpool
