#pragma once

#include "ops/engine/expr/primitive.h"
#include "ops/families/reduce/reduce_kernel.h"

namespace mxpool {

std::ostream& operator<<(std::ostream& out, Reduction reduction);

// Leaves `axis` with length 1.
struct ReduceOp {
  static const Kind kKind;
  Reduction reduction;
  int axis;
  int64_t divisor;  // divides a sum, to give a mean

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("reduction", reduction);
    visit("axis", axis);
    visit("divisor", divisor);
  }
};

// Each of `axes` is reduced to length 1. The result has the input's ComputeType, except that
// kArgmax and kArgmin give int64. Those two take a single axis.
ExprPtr Reduce(Reduction reduction, ExprPtr input, const Dims& axes);
MXPOOL_API ExprPtr Mean(ExprPtr input, const Dims& axes);

// Throws, naming the remedy, unless `dtype` holds every index of an axis this long.
void RequireIndicesFit(DType dtype, int64_t length);

}  // namespace mxpool
