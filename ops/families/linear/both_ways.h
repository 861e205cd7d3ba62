// A layer's gradients are products of one wide matrix, from the right and from the left. Taken
// together, they compute that matrix once.
#pragma once

#include <vector>

#include "ops/engine/expr/expr.h"

namespace mxpool {

struct FromLeft {
  DenseArray factor;  // (depth, rows), in the matrix's dtype
  DenseArray out;     // (depth, columns) in any dtype, or the transpose of that
  bool is_transposed;
};

// Writes `matrix` times `right` to `out`, and each factor times `matrix` to its own. The matrix and
// `right` are floats of one dtype, and `out` has its ComputeType. The bits are those of Product,
// except on tensor cores, whose chains are shorter here so that a tile can be small.
MXPOOL_API void MultiplyBothWays(const ExprPtr& matrix, const ExprPtr& right, const DenseArray& out,
                                 const std::vector<FromLeft>& from_left);

}  // namespace mxpool
