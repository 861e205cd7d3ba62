// A random number is a function of the seed, the call's number and the element's index. So a lazy
// array of them has the same values at every read, in any tiles.
#pragma once

#include <ostream>

#include "ops/engine/expr/primitive.h"
#include "ops/families/random/random_kernel.h"

namespace mxpool {

std::ostream& operator<<(std::ostream& out, Distribution distribution);

// Its input holds each element's index.
struct RandomOp {
  static const Kind kKind;
  Distribution distribution;
  uint64_t key;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("distribution", distribution);
    visit("key", key);
  }
};

// The process's random state.
struct RandomState {
  uint64_t seed;
  uint64_t calls;
};
MXPOOL_API RandomState GetRandomState();
MXPOOL_API void SetRandomState(RandomState state);

// Draws a lazy array, and counts as one call. kBits gives int64 in [0, 2^63), and kUniform floats
// in [0, 1). The result has the ComputeType of `dtype`.
MXPOOL_API ExprPtr Random(Distribution distribution, Context context, const Shape& shape,
                          DType dtype);

}  // namespace mxpool
