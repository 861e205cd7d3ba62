#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Its input in the node's dtype.
struct CastOp : NoSettings {
  static const Kind kKind;
};

MXPOOL_API ExprPtr Cast(ExprPtr input, DType dtype);

}  // namespace mxpool
