#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// A strided range of each axis of its input.
struct SliceOp {
  MXPOOL_API static const Kind kKind;
  Region ranges;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("ranges", ranges);
  }
};

// `ranges` lie within the input and have no lists.
MXPOOL_API ExprPtr Slice(ExprPtr input, const Region& ranges);

}  // namespace mxpool
