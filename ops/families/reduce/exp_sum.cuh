// The order in which a GPU adds a softmax's sums. Every kernel that computes them shares it.
#pragma once

#include "ops/families/reduce/softmax_kernel.h"
#include "storage/device/cuda/ptx.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

static_assert(kGpuSoftmaxBlock == Team::kGroup);

// For a team's group of scores, padded with -inf.
__device__ __forceinline__ ExpSum SumGroup(const float (&scores)[Team::kOwn]) {
  constexpr float kLog2OfE = 1.44269504088896340736F;
  const float largest =
      std::fmax(Team::Fold(scores, [](float a, float b) { return std::fmax(a, b); }), -INFINITY);
  const float shift = ShiftFor(largest);
  // Values that tie with the largest are counted apart, since their 1s would swamp the others.
  struct Parts {
    float lesser;
    float ties;
  };
  Parts parts[Team::kOwn];
#pragma unroll
  for (int i = 0; i < Team::kOwn; ++i) {
    const float shifted = scores[i] - shift;
    parts[i] = shifted == 0 ? Parts{0, 1} : Parts{FastExp2(shifted * kLog2OfE), 0};
  }
  const Parts sums = Team::Fold(
      parts, [](Parts a, Parts b) { return Parts{a.lesser + b.lesser, a.ties + b.ties}; });
  return {largest, sums.lesser + (sums.ties - 1)};
}

struct ExpSumRule {
  using State = ExpSum;

  __device__ __forceinline__ static ExpSum Merge(ExpSum a, ExpSum b) {
    const ExpSum high = b.largest > a.largest ? b : a;
    const ExpSum low = b.largest > a.largest ? a : b;
    const double scale = std::exp(double{low.largest} - ShiftFor(high.largest));
    return {high.largest, static_cast<float>(high.rest + (1.0 + low.rest) * scale)};
  }
};

}  // namespace mxpool
