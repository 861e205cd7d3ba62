#pragma once

#include "ops/core/expr.h"

namespace mxpool {

MXPOOL_API ExprPtr Cast(ExprPtr input, DType dtype);

}  // namespace mxpool
