// A stream and a little memory, for launching planted bugs.
#pragma once

#include "storage/device/cuda/cuda_stream.h"
#include "tests/cuda_emulator/setting.h"
#include "tests/support.h"

namespace mxpool {

constexpr int kCount = 64;

struct Gpu {
  Gpu() {
    MXPOOL_CUDA(cudaSetDevice, 0);
    MXPOOL_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    MXPOOL_CUDA(cudaStreamCreateWithFlags, &other, cudaStreamNonBlocking);
    MXPOOL_CUDA(cudaMalloc, reinterpret_cast<void**>(&values), kCount * sizeof(int));
    MXPOOL_CUDA(cudaMemsetAsync, values, 0, kCount * sizeof(int), stream);
    MXPOOL_CUDA(cudaStreamSynchronize, stream);
    MXPOOL_CUDA(cudaHostAlloc, reinterpret_cast<void**>(&pinned), kCount * sizeof(int), 0);
  }
  ~Gpu() { cuda_emulator_set("sticky_error", 0); }

  template <typename Kernel, typename... Arguments>
  cudaError_t Launch(dim3 grid, dim3 block, Kernel kernel, Arguments... arguments) {
    const cudaLaunchConfig_t config{grid, block, stream};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
  }

  // Waits for what a call has queued. A sticky error is returned, and then forgotten.
  cudaError_t Await(cudaError_t status) const {
    if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
    cuda_emulator_set("sticky_error", 0);
    return status;
  }

  // Launches one block and waits.
  template <typename Kernel, typename... Arguments>
  cudaError_t Run(dim3 block, Kernel kernel, Arguments... arguments) {
    return Await(Launch(1, block, kernel, arguments...));
  }

  void StartDownload(cudaStream_t on) const {
    MXPOOL_CUDA(cudaMemcpyAsync, pinned, values, kCount * sizeof(int), cudaMemcpyDeviceToHost, on);
  }
  int Read(int i) const {
    StartDownload(stream);
    MXPOOL_CUDA(cudaStreamSynchronize, stream);
    return pinned[i];
  }

  cudaStream_t stream = nullptr;
  cudaStream_t other = nullptr;
  int* values = nullptr;
  int* pinned = nullptr;
};

}  // namespace mxpool
