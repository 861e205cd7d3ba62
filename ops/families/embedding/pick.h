#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// One element from each row. Its inputs are a matrix and a vector of int64 columns.
struct PickOp : NoSettings {
  static const Kind kKind;
};

// `columns` must already be resolved (ids.h), and on the matrix's device.
ExprPtr Pick(const ExprPtr& matrix, const ExprPtr& columns);

}  // namespace mxpool
