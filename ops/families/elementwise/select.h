// Choosing between values by a condition. These compose maps, and have no kernel of their own.
#pragma once

#include "ops/engine/expr/expr.h"

namespace mxpool {

// `x` where the condition, of any dtype, is not zero, and `y` elsewhere. All three broadcast. A NaN
// or an infinity that is not chosen does not affect the result.
MXPOOL_API ExprPtr Select(const ExprPtr& condition, const ExprPtr& x, const ExprPtr& y);

// In int64: 1 where the index along `axis` of `shape` is below the length, and else 0. The lengths
// have any dtype, and broadcast to `shape`, as does the result.
ExprPtr WithinLengths(const Shape& shape, int axis, const ExprPtr& lengths);

}  // namespace mxpool
