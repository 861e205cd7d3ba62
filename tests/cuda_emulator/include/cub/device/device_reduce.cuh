#pragma once

#include <cub/device/algorithm.cuh>

namespace cub {

struct DeviceReduce {
  template <typename In, typename T, typename Combine>
  static cudaError_t Reduce(void* scratch, size_t& bytes, In in, T* out, int64_t count,
                            Combine combine, T first, cudaStream_t stream) {
    return cuda_emulator::RunAlgorithm(scratch, bytes, count, count > 4096, stream, [=] {
      T result = first;
      // Backwards, because CUB promises no order.
      for (int64_t i = count - 1; i >= 0; --i) result = combine(result, in[i]);
      *out = result;
    });
  }
};

}  // namespace cub
