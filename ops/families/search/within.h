#pragma once

#include "ops/families/search/table.h"
#include "ops/families/topk/filter.h"

namespace mxpool {

// Every pair whose score is as good as its query's threshold, as a csr array of `dtype` on the
// host. There is one threshold for each query, or one for all.
NDArray Within(const Table& table, const ExprPtr& queries, const ExprPtr& thresholds,
               const Filter& filter, DType dtype);

}  // namespace mxpool
