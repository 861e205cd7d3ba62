// Making csr arrays. Their structure is worked out on the host, whichever device they are for.
#pragma once

#include <vector>

#include "ops/engine/array/ndarray.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

// The parts must be valid and on one device.
MXPOOL_API NDArray CsrOf(const CsrArray& parts);
MXPOOL_API CsrArray CsrParts(const NDArray& array);

// Columns may come in any order within a row. A repeated one is an error.
MXPOOL_API NDArray MakeCsr(const Shape& shape, const ExprPtr& values, const NDArray& indices,
                           const NDArray& indptr, Context context);

// The pattern of some (row, column) pairs, which may repeat and come in any order.
struct SortedCoordinates {
  IndexList order;   // the pairs' positions, sorted by row and column; equal pairs keep their order
  IndexList firsts;  // where in `order` each distinct pair starts
  IndexList indices;
  IndexList indptr;
};
// `rows` and `columns` are int64 vectors of the same length. A pair outside the shape is an error.
MXPOOL_API SortedCoordinates SortCoordinates(const Shape& shape, const IndexList& rows,
                                             const IndexList& columns);

// Drops the zeros from a matrix.
MXPOOL_API NDArray ToCsr(const ExprPtr& dense, Context context);

// Selects these rows, in this order. They must be in range, and their list, if any, on the host.
MXPOOL_API NDArray CsrRows(const NDArray& array, const Axis& rows);
inline NDArray CsrRows(const NDArray& array, const std::vector<int64_t>& rows) {
  return CsrRows(array, Axis::Listed(rows.data(), static_cast<int64_t>(rows.size())));
}
// Concatenates the arrays' rows. All must be on `context`, and differ only in their number of rows.
NDArray JoinCsr(const std::vector<NDArray>& arrays, Context context);

}  // namespace mxpool
