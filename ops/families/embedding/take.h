#pragma once

#include "ops/engine/expr/primitive.h"
#include "ops/families/embedding/ids.h"

namespace mxpool {

// Its inputs are the table and the int64 indices, whose axes replace `axis`.
struct TakeOp {
  MXPOOL_API static const Kind kKind;
  int axis;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("axis", axis);
  }
};

// `table` with one axis replaced by the shape of `indices`, which are resolved already and lie on
// the device that is to do the work.
MXPOOL_API ExprPtr Take(const char* name, ExprPtr table, int axis, DenseArray indices);
// The same, for a table and indices that are both on that device already.
MXPOOL_API ExprPtr Take(const char* name, const ExprPtr& table, int axis, const ExprPtr& indices);

}  // namespace mxpool
