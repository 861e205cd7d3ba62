// Which columns may appear in each row's results: the `exclude` and `include` of topk, rank and
// search.
#pragma once

#include <functional>
#include <optional>

#include "ops/engine/array/ndarray.h"
#include "ops/families/sparse/index_list.h"
#include "ops/families/topk/order.h"

namespace mxpool {

// Each is a csr array, with a row for each row of the scores or one row for all of them.
struct Filter {
  std::optional<NDArray> exclude = {};
  std::optional<NDArray> include = {};
};

// Some rows of the scores, and the only columns that need to be computed for them.
struct FilteredRows {
  // Those rows and columns of a matrix.
  ExprPtr Of(const ExprPtr& scores) const;
  // `exclude`, for some of these rows.
  std::optional<NDArray> ExcludedIn(const std::vector<int64_t>& places) const;
  Exclusions exclusions() const;

  Axis rows;
  std::optional<IndexList> columns;  // rising. Without them, every column
  std::optional<NDArray> exclude;    // counts from the first of these rows and of these columns
};

// Checks that the filter fits scores of this shape, and visits all rows in order. Rows with short
// lists of their own come together, with the union of their lists. `exclude` lies on `context`.
void ForEachFiltered(const Filter& filter, int64_t rows, int64_t columns, Context context,
                     const std::function<void(const FilteredRows&)>& visit);

// Column i of row i, as a Filter's list.
MXPOOL_API NDArray DiagonalList(int64_t rows, int64_t columns);

}  // namespace mxpool
