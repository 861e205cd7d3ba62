#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// A leaf with a shape and a dtype, but no values. Inference passes placeholders to an operator, and
// looks at what it builds. An expression over a placeholder is never computed at the call, and
// reading it is an error.
struct PlaceholderOp : NoSettings {
  static const Kind kKind;
};

ExprPtr Placeholder(const Shape& shape, DType dtype);
// A placeholder that stands in for `expr`. Reading it fails with `error`, which must be a literal.
MXPOOL_API ExprPtr PlaceholderFor(const Expr& expr, const char* error);

}  // namespace mxpool
