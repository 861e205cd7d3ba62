#pragma once

#include "ops/engine/expr/expr.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

// The rows with an element that compares unequal to zero, so NaN counts and -0 does not.
IndexList FindNonzeroRows(const Expr& dense);

}  // namespace mxpool
