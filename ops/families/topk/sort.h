#pragma once

#include "ops/engine/expr/primitive.h"
#include "ops/families/topk/topk.h"

namespace mxpool {

// Each row in rising order, with NaN last and equal values as they came. The input has the node's
// ComputeType, or for indices that of the values.
struct SortOp {
  static const Kind kKind;
  bool gives_indices;
  bool counts_from_end;  // of the row, for the indices

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("gives_indices", gives_indices);
    visit("counts_from_end", counts_from_end);
  }
};

// A lazy stable sort along the last axis, in which NaN is the largest value. A slice of a few
// places at either end of the rows is found by top-k, when it is taken.
MXPOOL_API ExprPtr Sort(const ExprPtr& input, bool descending, bool gives_indices);

// The first k places of that sort, found now.
MXPOOL_API Best FirstSorted(const ExprPtr& input, int64_t k, bool descending);

}  // namespace mxpool
