#pragma once

#include "ops/core/expr.h"

namespace mxpool {

// `ranges` lie within the input and have no lists.
ExprPtr Slice(ExprPtr input, const Region& ranges);

}  // namespace mxpool
