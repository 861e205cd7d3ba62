#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Repeats its input, which has the node's rank, along the axes of length 1.
struct BroadcastOp : NoSettings {
  static const Kind kKind;
};

// Broadcasts by NumPy's rule, which also lets the input have extra leading axes of length 1.
MXPOOL_API ExprPtr Broadcast(ExprPtr input, const Shape& shape);

// The shape that both broadcast to.
Shape BroadcastShape(const Shape& a, const Shape& b);

}  // namespace mxpool
