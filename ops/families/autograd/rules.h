// A primitive's gradient rule stands in its family's gradients.cc. It builds an expression, and
// computes nothing but ids.
#pragma once

#include "ops/families/autograd/gradient.h"

namespace mxpool {

// Input `number` of a node whose values are `y`, and have the gradient `g`.
struct Site {
  const Expr& node;
  const ExprPtr& y;
  size_t number;
  const ExprPtr& g;

  const ExprPtr& x() const { return node.inputs()[number]; }
};

// Registers itself.
struct GradientRule {
  using Apply = Gradient (*)(const Site&);
  GradientRule(const Kind& kind, Apply rule, bool is_by_rows = false);

  Apply apply;
  bool keeps_rows;  // each output row reads only the same row of an input with as many rows
};

// For a primitive that only passes its input's values on.
Gradient OfMove(const Site& step);

// The gradient of one input of a primitive, given the gradient `g` of its output. `output` has the
// node's values, and may be stored. Throws Unsupported for a kind that has no rule.
Gradient GradientOfInput(const Expr& node, const ExprPtr& output, size_t input, const Gradient& g);

// Rows of `length` zeros, except that each row has its value of `g` at its id. `g` and `ids` are
// columns.
ExprPtr AtPicks(const ExprPtr& g, const ExprPtr& ids, int64_t length);

}  // namespace mxpool
