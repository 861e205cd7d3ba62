#pragma once

#include "ops/families/elementwise/term.h"

namespace mxpool {

// For y = function(a, b), whose gradient is g: the gradient of `a`, or of `b`. Null for zeros.
ExprPtr Derivative(Function function, bool of_second, const Term& g, const Term& a, const Term& b,
                   const Term& y);

}  // namespace mxpool
