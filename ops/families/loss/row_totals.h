#pragma once

#include <vector>

#include "ops/engine/expr/primitive.h"
#include "ops/families/loss/loss_kernel.h"

namespace mxpool {

// The first sweep (loss_kernel.h): float64, with a row of totals for each row of the data. Its
// inputs are the data, int32 labels, the labels' capped scores, the weight and perhaps the bias. It
// is stored at once, and so never pickled.
struct RowTotalsOp {
  static const Kind kKind;
  int mode;  // a RowMode
  bool sums_weights;
  Number softcap;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("mode", mode);
    visit("sums_weights", sums_weights);
    visit("softcap", softcap);
  }
};

ExprPtr RowTotals(std::vector<ExprPtr> inputs, RowMode mode, bool sums_weights, double softcap);

}  // namespace mxpool
