#pragma once

#include <algorithm>
#include <cub/device/algorithm.cuh>

namespace cub {

struct DeviceMergeSort {
  template <typename T, typename Less>
  static cudaError_t SortKeys(void* scratch, size_t& bytes, T* keys, int64_t count, Less less,
                              cudaStream_t stream) {
    return cuda_emulator::RunAlgorithm(scratch, bytes, count, count > 4096, stream,
                                       [=] { std::sort(keys, keys + count, less); });
  }
};

}  // namespace cub
