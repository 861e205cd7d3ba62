#pragma once

#include <optional>

#include "ops/engine/expr/expr.h"

namespace mxpool {

inline int LastAxis(const Expr& expr) { return expr.shape().rank() - 1; }

// A node that chooses rows and columns independently: a slice, a lookup, or a reshape that only
// regroups rows. The columns are the last axis, and the rows all the others.
class View {
 public:
  static std::optional<View> Of(const Expr& expr);

  bool chooses_rows() const;
  bool chooses_columns() const;
  // Whether it may give one row several times.
  bool repeats_rows() const;

  // The same rows of `other`, which has the rows of the view's input and any number of columns.
  ExprPtr Rows(const ExprPtr& other) const;
  // The same columns of `other`, in which they lie along `axis`.
  ExprPtr Columns(const ExprPtr& other, int axis) const;
  // Chooses the same rows and columns from `other`, which has the shape of the view's input.
  ExprPtr Both(const ExprPtr& other) const;

 private:
  explicit View(const Expr& node) : node_(&node) {}

  const Expr* node_;
};

// The vector that every row of `expr` equals, or null.
ExprPtr SharedRow(const ExprPtr& expr);
// The column that every column of a broadcast equals, or null.
ExprPtr SharedColumn(const Expr& expr);

// The expression under any reshape that only regroups rows.
ExprPtr WithoutRegrouping(const ExprPtr& expr);

}  // namespace mxpool
