// The leaf of every expression that has values of its own.
#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

struct StoredOp {
  static const Kind kKind;
  DenseArray array;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("array", array);
  }
};

// An expression for an array's values. It holds the buffer, so a later write to the array copies
// the buffer first.
MXPOOL_API ExprPtr Stored(DenseArray array);
// The array behind an expression made by Stored, or null for any other.
MXPOOL_API const DenseArray* StoredArray(const Expr& expr);

// The array behind an input that must be stored, as the parts of a sparse array are.
const DenseArray& StoredInput(const Expr& expr, size_t number);

}  // namespace mxpool
