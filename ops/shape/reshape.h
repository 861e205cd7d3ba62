#pragma once

#include "ops/core/ndarray.h"

namespace mxpool {

// Both take a shape of the same size.
ExprPtr Reshape(ExprPtr input, const Shape& shape);
MXPOOL_API NDArray ReshapedView(const NDArray& array, const Shape& shape);

}  // namespace mxpool
