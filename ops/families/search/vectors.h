// Queries and items as a search takes them: a matrix of float32, unless the metric is kL2 and that
// would round it. Then it is float64, or int64 for integers beyond 2^53. A sparse one is a CsrOp on
// the host, of float64 under kL2, and with rows of length 1 under kCosine.
#pragma once

#include "mxpool/choices.h"
#include "ops/engine/array/ndarray.h"
#include "ops/families/sparse/csr_expr.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

constexpr const char* kSearchOrigin = "search";

inline bool IsSparse(const Expr& vectors) { return vectors.Is<CsrOp>(); }

// Dense ones stay lazy, and are read on `context`.
ExprPtr VectorsOf(const NDArray& array, Metric metric, Context context);
// A GPU reads the host's values as it needs them. Those of a GPU are copied.
ExprPtr ReadableOn(const ExprPtr& values, Context context);
ExprPtr AsSparse(const ExprPtr& vectors, Metric metric);
ExprPtr AsDense(const ExprPtr& vectors, Metric metric);

// Some rows of vectors, or some entries of a bias, which may be null.
ExprPtr RowsOf(const ExprPtr& vectors, const IndexList& places);
ExprPtr RowsOf(const ExprPtr& vectors, const Axis& range);

// Where dense vectors lie on the host, if a kernel can read them there. These may be float64.
std::optional<FloatLines> LinesOf(const Expr& vectors);

// Every score of dense vectors, lazily. `bias` may be null.
ExprPtr ScoresOf(const ExprPtr& queries, const ExprPtr& items, Metric metric, const ExprPtr& bias);

}  // namespace mxpool
