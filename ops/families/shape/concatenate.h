#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Joins two or more inputs, none of them empty.
struct ConcatenateOp {
  static const Kind kKind;
  int axis;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("axis", axis);
  }
};

// Takes at least one part, all on one device. Throws unless their dtypes and other axes agree.
MXPOOL_API ExprPtr Concatenate(std::vector<ExprPtr> parts, int axis);

}  // namespace mxpool
