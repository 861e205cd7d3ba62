#pragma once

#include "ops/families/topk/filter.h"
#include "ops/families/topk/rank_kernel.h"

namespace mxpool {

// For each row of `scores`, as int64: how many columns that pass the filter come before its item
// in top-k's order. `items` are valid column numbers, on the scores' device.
DenseArray Rank(const ExprPtr& scores, const DenseArray& items, const Filter& filter, Ties ties);

}  // namespace mxpool
