#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// A matrix with some elements replaced. Its inputs are the matrix, those elements' places in
// row-major order, as a rising vector of int64, and their values.
struct PatchOp : NoSettings {
  static const Kind kKind;
};

MXPOOL_API ExprPtr Patch(const ExprPtr& matrix, const ExprPtr& places, const ExprPtr& values);

}  // namespace mxpool
