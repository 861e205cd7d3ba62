#pragma once

#include "ops/families/topk/filter.h"

namespace mxpool {

struct Best {
  DenseArray values;
  DenseArray indices;
};

// Which of a Best's arrays are needed. The other has a last axis of length 0.
enum class Wanted : uint8_t { kBoth, kValues, kIndices };

// The best k along the last axis, on the scores' device, in the order of order.h. If the filter
// leaves a row fewer than k columns, the empty slots hold the index -1 and the worst value.
Best TopK(const ExprPtr& scores, int64_t k, bool ascending, const Filter& filter, DType index_dtype,
          Wanted wanted = Wanted::kBoth);

// The same for a matrix, into `best`, whose k may be greater than the number of columns.
void WriteTopK(const ExprPtr& scores, Order order, const Filter& filter, const Best& best);

// The same with int64 indices, where NaN counts as the largest value, as in NumPy and PyTorch.
Best Largest(const ExprPtr& scores, int64_t k);

}  // namespace mxpool
