#pragma once

#include <string>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// Describes, for people, what a full read would do: the steps it would keep (by FormatDag's
// labels), its tiles and its scratch. Computes and allocates nothing.
MXPOOL_API std::string FormatRead(const ExprPtr& root);

}  // namespace mxpool
