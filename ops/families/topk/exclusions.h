// The `exclude` of topk and rank.
#pragma once

#include <optional>

#include "ops/engine/array/ndarray.h"
#include "ops/families/topk/order.h"

namespace mxpool {

// Checks that `exclude` is a csr array whose shape fits the scores, and returns it on their device.
std::optional<NDArray> ExclusionsFor(const Expr& scores, const std::optional<NDArray>& exclude);
Exclusions ViewOf(const std::optional<NDArray>& exclude);

}  // namespace mxpool
