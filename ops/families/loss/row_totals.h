#pragma once

#include <vector>

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// The first sweep (loss_kernel.h): float64 of shape (rows, depth + kRowTotals). Its inputs are the
// data, int32 labels, the labels' scores, the weight and perhaps the bias.
struct RowTotalsOp : NoSettings {
  static const Kind kKind;
};

ExprPtr RowTotals(std::vector<ExprPtr> inputs);

}  // namespace mxpool
