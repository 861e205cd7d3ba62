// The one way that kernels are launched.
#pragma once

#include <algorithm>
#include <cstdint>

#include "storage/base/arithmetic.h"
#include "storage/device/cuda/cuda_stream.h"
#include "storage/device/cuda/kernel_loaders.h"
#include "storage/device/for_each.h"

namespace mxpool {

constexpr int kBlockThreads = 256;

// A body may take several indices a thread, kBlockThreads apart, to keep more loads in flight. It
// then has `static constexpr int kItems` and is called with (first index, count).
template <typename Body, typename = void>
inline constexpr int kItemsPerThread = 1;
template <typename Body>
inline constexpr int kItemsPerThread<Body, std::void_t<decltype(Body::kItems)>> = Body::kItems;

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads)
    ForEachKernel(int64_t count, const __grid_constant__ Body body) {
  constexpr int64_t kPerBlock = int64_t{kBlockThreads} * kItemsPerThread<Body>;
  for (int64_t i = blockIdx.x * kPerBlock + threadIdx.x; i < count; i += gridDim.x * kPerBlock) {
    if constexpr (kItemsPerThread<Body> == 1) {
      body(i);
    } else {
      body(i, count);
    }
  }
}

template <typename Body>
void LoadForEachKernel(Stream& /*stream*/, void* /*scratch*/) {
  cudaFuncAttributes attributes{};
  MXPOOL_CUDA(cudaFuncGetAttributes, &attributes, ForEachKernel<Body>);
}

template <typename Body>
inline const bool kLoadsEarly = RegisterKernelLoader(LoadForEachKernel<Body>);

template <typename Body>
void ForEachOnGpu(Stream& stream, int64_t count, const Body& body) {
  static_cast<void>(kLoadsEarly<Body>);
  if (count == 0) return;
  constexpr int64_t kPerBlock = int64_t{kBlockThreads} * kItemsPerThread<Body>;
  const int64_t blocks = std::min<int64_t>(CeilDiv(count, kPerBlock), INT32_MAX);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kBlockThreads);
  config.stream = CudaStream::Native(stream);
  const CurrentDevice current(stream.context().id);
  MXPOOL_CUDA(cudaLaunchKernelEx, &config, ForEachKernel<Body>, count, body);
}

inline void ZeroOnGpu(Stream& stream, void* memory, size_t bytes) {
  const CurrentDevice current(stream.context().id);
  MXPOOL_CUDA(cudaMemsetAsync, memory, 0, bytes, CudaStream::Native(stream));
}

}  // namespace mxpool
