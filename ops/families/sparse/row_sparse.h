#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

// The parts must be valid and on one device.
NDArray RowSparseOf(const RowSparseArray& parts);

struct SortedRows {
  DenseArray indices;
  ExprPtr values;  // lazy for an array that has been patched (row_update.h)
};
// `contents` is the expression that a row_sparse array holds.
MXPOOL_API SortedRows SortedRowsOf(const ExprPtr& contents);
// Like SortedRowsOf, but with the values stored.
MXPOOL_API RowSparseArray RowSparseParts(const NDArray& array);
// Takes constant time. The price is that a row which a patch replaces counts twice.
int64_t CountStoredRows(const Expr& contents);

struct SortedIds {
  IndexList rows;
  std::optional<IndexList> positions;  // each id's original position, unless they came in order
};

// Checks that the ids are distinct and below `limit`. Errors name the operator `name`.
SortedIds SortRowIds(const char* name, const NDArray& row_ids, int64_t limit);

// `values` holds the rows that `row_ids` name, in any order. Repeated ids and ids out of range are
// errors. The values are copied to `context`.
MXPOOL_API NDArray MakeRowSparse(const Shape& shape, const ExprPtr& values, const NDArray& row_ids,
                                 Context context);

// Like MakeRowSparse, but shares `values`. They are copied only if they are lazy or out of order.
MXPOOL_API NDArray ShareRowSparse(const Shape& shape, const ExprPtr& values,
                                  const NDArray& row_ids);

// Drops the rows of all zeros from a dense array.
MXPOOL_API NDArray ToRowSparse(const ExprPtr& dense, Context context);
// The same for an array of this shape that is zero outside `rows`.
NDArray ToRowSparse(const Shape& shape, const SortedRows& rows, Context context);

// Stores exactly the rows that `row_ids` name, as zeros where `array` has none.
MXPOOL_API NDArray Retain(const NDArray& array, const NDArray& row_ids);

}  // namespace mxpool
