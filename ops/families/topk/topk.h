#pragma once

#include <optional>

#include "ops/engine/array/ndarray.h"
#include "ops/families/topk/order.h"

namespace mxpool {

struct Best {
  DenseArray values;
  DenseArray indices;
};

// The best k along the last axis, on the scores' device, in the order of order.h. `exclude` is a
// csr array with a row for each row of the scores. If it leaves a row fewer than k columns, the
// empty slots hold the index -1 and the worst value.
Best TopK(const ExprPtr& scores, int64_t k, bool ascending, const std::optional<NDArray>& exclude,
          DType index_dtype);

// The same with int64 indices, where NaN counts as the largest value, as in NumPy and PyTorch.
Best Largest(const ExprPtr& scores, int64_t k);

}  // namespace mxpool
