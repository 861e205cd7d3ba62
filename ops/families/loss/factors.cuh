// The arithmetic that the GPU's fused and deep kernels share.
#pragma once

#include "ops/families/loss/loss_kernel.h"
#include "storage/device/cuda/ptx.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

// For x <= 0, up to rounding.
__device__ __forceinline__ float QuickExp(float x) {
  return FastExp2(x * static_cast<float>(M_LOG2E));
}

// What factors are multiplied by before they are rounded to T, and their sums then divided by. It
// takes the largest to the top of float16's range, whose bottom one in a million would else be
// near.
template <typename T>
__device__ __forceinline__ float LiftFor(const float* bound) {
  if constexpr (std::is_same_v<T, Half>) {
    return bound != nullptr ? 0x1p15F / std::fmax(*bound, 1e-30F) : 0x1p15F;
  } else {
    return 1;
  }
}

// Of a capped score. `terms` are its row's RowTerms, which came in one load.
__device__ __forceinline__ float GradientOf(float score, const Vector<float>& terms,
                                            bool is_label) {
  const RowTerms row{terms.values[0], terms.values[1], terms.values[2], terms.values[3]};
  return is_label ? row.of_label : std::fma(QuickExp(score - row.shift), row.scale, -row.floor);
}

struct Plus {
  template <typename T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

}  // namespace mxpool
