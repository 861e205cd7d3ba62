#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Permutes the axes of its input.
struct TransposeOp {
  MXPOOL_API static const Kind kKind;
  Dims order;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("order", order);
  }
};

// Axis i of the result is axis order[i] of the input. `order` is a permutation.
MXPOOL_API ExprPtr Transpose(const ExprPtr& input, const Dims& order);
ExprPtr MoveAxis(const ExprPtr& input, int from, int to);

// The input, if `expr` only swaps the last two of its axes; else null.
ExprPtr Untransposed(const Expr& expr);

}  // namespace mxpool
