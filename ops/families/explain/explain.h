#pragma once

#include <string>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// Describes, for people: the expression, what a full read of it takes, its rewritten form, and how
// top-k and similar operators would run along its last axis. Computes nothing.
MXPOOL_API std::string Explain(const ExprPtr& expr, int64_t k);

}  // namespace mxpool
