#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

// A csr array of ones. A row's columns may repeat and come in any order, but a column outside the
// shape is an error, and kAbsent is skipped. Takes over both lists, and sorts them in place.
MXPOOL_API NDArray CsrMask(const Shape& shape, const IndexList& columns, const IndexList& indptr,
                           DType dtype, Context context);

// Ones at the int64 `indices` of each row of `scores`, and zeros elsewhere. It stays lazy.
// The indices are on the host, and negative ones are skipped.
ExprPtr MaskOf(const DenseArray& indices, const Expr& scores, DType dtype);

}  // namespace mxpool
