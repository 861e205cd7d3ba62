#pragma once

#include "ops/families/search/table.h"
#include "ops/families/topk/topk.h"

namespace mxpool {

// The best k items for each query, on the queries' device, with int64 ids and scores of `dtype`.
MXPOOL_API Best Nearest(const Table& table, const ExprPtr& queries, int64_t k, const Filter& filter,
                        DType dtype);

}  // namespace mxpool
