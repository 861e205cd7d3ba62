// The form that Rewrite leaves a wide head in: a source, and steps that keep each row's order.
// Ideally the source is a product, whose operands hold the slices and the bias. The source's best
// columns are then also the head's best, except where rounding makes scores equal.
#pragma once

#include <vector>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// A float32 softmax, or a map whose other operand is a scalar or one number for each row.
struct HeadStep {
  const Expr* node;
  size_t scores = 0;            // which of the node's inputs holds the scores
  bool reverses = false;        // the step reverses the order
  bool is_exact = false;        // no rounding ever swaps two values
  bool needs_positive = false;  // the row's operand must be positive; it must always be finite
  bool may_give_nan = false;    // the step may turn a number into NaN

  // The broadcast operand, or null.
  const Expr* row_operand() const;
};

// A Head points into the expression, which must outlive it.
struct Head {
  // Splits off as many steps as it can.
  static Head Of(const Expr& scores);
  // Splits off no steps: `scores` is the source.
  static Head Plain(const Expr& scores);

  // The softmax among the steps, or null. It is the first step, or follows a step that scales a
  // product.
  const Expr* softmax() const;
  bool reverses() const;
  bool may_give_nan() const;

  const Expr* source;
  Axis window;                  // the head's columns. Others count only for a softmax's sums
  std::vector<HeadStep> steps;  // from the source up
};

}  // namespace mxpool
