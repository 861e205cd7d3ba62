#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace cuda_emulator {

template <typename Work>
void AlgorithmKernel(void* scratch, size_t bytes, Work work) {
  for (size_t i = 0; i < bytes; ++i) static_cast<uint8_t*>(scratch)[i] = 0x5A;
  work();
}

// CUB's protocol: null scratch asks for the size, and a run demands that much and dirties it.
template <typename Work>
cudaError_t RunAlgorithm(void* scratch, size_t& bytes, int64_t count, cudaStream_t stream,
                         Work work) {
  const size_t needed = 767 + static_cast<size_t>(count) / 128;
  if (scratch == nullptr) {
    bytes = needed;
    return cudaSuccess;
  }
  if (bytes < needed) return cudaErrorInvalidValue;
  const cudaLaunchConfig_t config{1, 1, stream};
  return cudaLaunchKernelEx(&config, AlgorithmKernel<Work>, scratch, needed, work);
}

}  // namespace cuda_emulator
