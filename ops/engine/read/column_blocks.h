#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Yields its input's values unchanged, computed in blocks of columns. Such a node never outlives a
// read.
struct ColumnBlocksOp : NoSettings {
  static const Kind kKind;
};

// For a consumer that can take values in any order. If only a few whole rows would fit in a tile,
// and each tile would read the same large weight again, this gives the same values, computed for
// many rows of a few columns at a time. Anything else is returned as it is.
ExprPtr InColumnBlocks(ExprPtr expr);

}  // namespace mxpool
