#pragma once

#include "ops/families/autograd/gradient.h"

namespace mxpool {

// The gradient of one input of a primitive, given the gradient `g` of its output. `output` has the
// node's values, and may be stored. Throws Unsupported for a kind that has no rule.
Gradient GradientOfInput(const Expr& node, const ExprPtr& output, size_t input, const Gradient& g);

// Rows of `length` zeros, except that each row has its value of `g` at its id. `g` and `ids` are
// columns.
ExprPtr AtPicks(const ExprPtr& g, const ExprPtr& ids, int64_t length);

}  // namespace mxpool
