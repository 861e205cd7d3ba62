// How kernels are launched: a functor for each index, or for each block of threads that cooperate.
#pragma once

#include <dmlc/logging.h>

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

// With 0 the compiler chooses, and may spill a register or two to fit one more block.
template <typename Body, typename = void>
inline constexpr int kLeastBlocksPerSm = 0;
template <typename Body>
inline constexpr int kLeastBlocksPerSm<Body, std::void_t<decltype(Body::kBlocksPerSm)>> =
    Body::kBlocksPerSm;

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kLeastBlocksPerSm<Body>)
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

// For bodies whose threads cooperate. Such a body declares kThreads and kBlocksPerSm (which limits
// its registers), and is called with the block's number.
template <typename Body>
__global__ void __launch_bounds__(Body::kThreads, Body::kBlocksPerSm)
    BlockKernel(const __grid_constant__ Body body) {
  body(blockIdx.x);
}

template <auto kKernel>
void LoadKernel(Stream& /*stream*/, void* /*scratch*/) {
  cudaFuncAttributes attributes{};
  MXPOOL_CUDA(cudaFuncGetAttributes, &attributes, kKernel);
}

template <auto kKernel>
inline const bool kLoadsEarly = RegisterKernelLoader(LoadKernel<kKernel>);

template <auto kKernel, typename... Arguments>
void Launch(Stream& stream, int64_t blocks, int threads, size_t shared_bytes,
            const Arguments&... arguments) {
  static_cast<void>(kLoadsEarly<kKernel>);
  if (blocks == 0) return;
  CHECK_LE(blocks, INT32_MAX);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = CudaStream::Native(stream);
  const CurrentDevice current(stream.context().id);
  MXPOOL_CUDA(cudaLaunchKernelEx, &config, kKernel, arguments...);
}

template <typename Body>
void ForEachOnGpu(Stream& stream, int64_t count, const Body& body) {
  constexpr int64_t kPerBlock = int64_t{kBlockThreads} * kItemsPerThread<Body>;
  const int64_t blocks = std::min<int64_t>(CeilDiv(count, kPerBlock), INT32_MAX);
  Launch<ForEachKernel<Body>>(stream, blocks, kBlockThreads, 0, count, body);
}

template <typename Body>
void LaunchBlocks(Stream& stream, int64_t blocks, const Body& body, size_t shared_bytes = 0) {
  Launch<BlockKernel<Body>>(stream, blocks, Body::kThreads, shared_bytes, body);
}

template <typename Body>
void AllowShared(Stream& /*stream*/, void* /*scratch*/) {
  static_assert(sizeof(typename Body::Shared) <= 64 << 10, "sm_75 has no more for a block");
  MXPOOL_CUDA(cudaFuncSetAttribute, BlockKernel<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize,
              static_cast<int>(sizeof(typename Body::Shared)));
}

template <typename Body>
inline const bool kAllowsShared = RegisterKernelLoader(AllowShared<Body>);

// For a body whose dynamic shared memory is a `Body::Shared`, which may pass the default of 48 KiB.
template <typename Body>
void LaunchWithShared(Stream& stream, int64_t blocks, const Body& body) {
  static_cast<void>(kAllowsShared<Body>);
  LaunchBlocks(stream, blocks, body, sizeof(typename Body::Shared));
}

inline void ZeroOnGpu(Stream& stream, void* memory, size_t bytes) {
  const CurrentDevice current(stream.context().id);
  MXPOOL_CUDA(cudaMemsetAsync, memory, 0, bytes, CudaStream::Native(stream));
}

}  // namespace mxpool
