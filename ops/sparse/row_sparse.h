#pragma once

#include "ops/core/ndarray.h"

namespace mxpool {

// `values` holds the rows that `row_ids` name, in any order. Repeated ids and ids out of range are
// errors. The values are copied to `context`.
MXPOOL_API NDArray MakeRowSparse(const Shape& shape, const ExprPtr& values, const NDArray& row_ids,
                                 Context context);

// The same over `values` themselves, which are copied only if their ids are out of order.
MXPOOL_API NDArray ShareRowSparse(const Shape& shape, const DenseArray& values,
                                  const NDArray& row_ids);

// Drops the rows of all zeros from a dense array.
MXPOOL_API NDArray ToRowSparse(const ExprPtr& dense, Context context);

// Stores exactly the rows that `row_ids` name, as zeros where `array` has none.
MXPOOL_API NDArray Retain(const NDArray& array, const NDArray& row_ids);

// The same rows in another dtype or place. Buffers that need no change are shared.
MXPOOL_API NDArray ConvertRowSparse(const NDArray& array, DType dtype, Context context);

MXPOOL_API RowSparseArray RowSparseParts(const NDArray& array);

}  // namespace mxpool
