#pragma once

#include <optional>

#include "ops/engine/array/ndarray.h"
#include "ops/families/topk/rank_kernel.h"

namespace mxpool {

// For each row of `scores`, as int64: how many columns that are not excluded come before its item
// in top-k's order. `items` are valid column numbers, on the scores' device.
DenseArray Rank(const ExprPtr& scores, const DenseArray& items,
                const std::optional<NDArray>& exclude, Ties ties);

}  // namespace mxpool
