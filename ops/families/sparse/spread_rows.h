#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Its inputs are some rows, which may be lazy, and their stored numbers. The other rows are zeros.
struct SpreadRowsOp : NoSettings {
  static const Kind kKind;
};

// `rows` is int64, strictly increasing, and on the device of `values`. A read computes only the
// rows of `values` that it asks for.
ExprPtr SpreadRows(const ExprPtr& values, const DenseArray& rows, int64_t num_rows);

}  // namespace mxpool
