// Finds several maxima across lanes at once, with half the shuffles at each step.
#pragma once

#include <cmath>

#include "storage/device/cuda/warp.cuh"

namespace mxpool {

// Of two lanes `distance` apart, the lower gets the larger `first`, and the higher the larger
// `second`. NaN loses. The whole warp must call it.
__device__ __forceinline__ float TradeLarger(float first, float second, int distance) {
  const bool keeps_second = (LaneIndex() & distance) != 0;
  return std::fmax(keeps_second ? second : first,
                   ShuffleXor(keeps_second ? first : second, distance));
}

}  // namespace mxpool
