#pragma once

#include "ops/engine/expr/expr.h"

namespace mxpool {

// Writes an expression over memory that it reads, using only one tile's scratch. A step that reads
// an element at a position other than the one being written is stored first. All memory is taken
// before the first write, so a refusal leaves `target` as it was.
void UpdateInPlace(const ExprPtr& values, const DenseArray& target);

}  // namespace mxpool
