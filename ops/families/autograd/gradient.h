#pragma once

#include <optional>
#include <vector>

#include "ops/engine/array/storing.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

constexpr const char* kGradientOrigin = "a gradient";

// The gradient of an array: either all of it, or only some rows, with zeros in the others.
struct Gradient {
  Gradient() = default;
  Gradient(ExprPtr all) : values(std::move(all)) {}
  Gradient(ExprPtr some, IndexList numbers, bool sparse)
      : values(std::move(some)), rows(std::move(numbers)), is_sparse(sparse) {}

  explicit operator bool() const { return values != nullptr; }

  ExprPtr values;                 // null for zeros
  std::optional<IndexList> rows;  // rising
  bool is_sparse = false;         // MXNet would make it row_sparse, so updates may be lazy
};
using Gradients = std::vector<Gradient>;

// In these three functions, `of` is the expression that the gradient belongs to.
MXPOOL_API ExprPtr Dense(const Gradient& gradient, const Expr& of);
// Converts the gradient to the device, dtype and shape of `of`.
Gradient Conformed(Gradient gradient, const Expr& of);
Gradient Sum(const Gradient& a, const Gradient& b, const Expr& of);

// The gradient of a gather of rows: row ids[i] gets weights[i] times row sources[i] of the matrix
// `g`, added in the order of i. Without `weights` each weight is 1, and without `sources` the
// source is row i.
Gradient SumByRow(const IndexList& ids, const ExprPtr& g, const IndexList* sources = nullptr,
                  const ExprPtr& weights = nullptr);

// The expression's values: in place if it is stored, and otherwise computed now.
DenseArray StoredNow(const ExprPtr& expr, const char* origin);
// Takes a gradient by rows of `of` with `axis` moved to the front, and returns the gradient of `of`
// itself, which is dense unless `axis` is 0.
Gradient AlongAxis(Gradient rows, const ExprPtr& of, int axis);

}  // namespace mxpool
