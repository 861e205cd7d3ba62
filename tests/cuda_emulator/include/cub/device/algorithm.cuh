#pragma once

#include <cuda_runtime.h>

#include <cstring>

namespace cuda_emulator {

// As in CUB, a few items and many take different kernels, which load separately.
template <typename Work, bool kMany>
void AlgorithmKernel(void* scratch, size_t bytes, Work work) {
  std::memset(scratch, kMany ? 0xA5 : 0x5A, bytes);
  work();
}

// CUB's protocol: null scratch asks for the size, and a run demands that much and dirties it.
template <typename Work>
cudaError_t RunAlgorithm(void* scratch, size_t& bytes, int64_t count, bool many,
                         cudaStream_t stream, Work work) {
  const size_t needed = 767 + static_cast<size_t>(count) / 128;
  if (scratch == nullptr) {
    bytes = needed;
    return cudaSuccess;
  }
  if (bytes < needed) return cudaErrorInvalidValue;
  const cudaLaunchConfig_t config{1, 1, stream};
  return cudaLaunchKernelEx(&config,
                            many ? AlgorithmKernel<Work, true> : AlgorithmKernel<Work, false>,
                            scratch, needed, work);
}

}  // namespace cuda_emulator
