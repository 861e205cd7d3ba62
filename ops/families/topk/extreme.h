#pragma once

#include "ops/families/reduce/reduce.h"

namespace mxpool {

// The max, min, argmax or argmin of each row of a matrix that is a wide head. It gives the same
// results as ReduceOp, but uses top-k's fused kernel.
struct ExtremeOp {
  static const Kind kKind;
  Reduction reduction;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("reduction", reduction);
  }
};

// Whether an ExtremeOp pays for the rows of `scores`, which has already been through Rewrite.
bool ReducesBySearch(Reduction reduction, const Expr& scores);

// Like Reduce, but uses an ExtremeOp if the last axis is among `axes` and a search pays.
MXPOOL_API ExprPtr ReduceHead(Reduction reduction, const ExprPtr& input, const Dims& axes);

}  // namespace mxpool
