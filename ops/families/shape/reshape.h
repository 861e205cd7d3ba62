#pragma once

#include <algorithm>

#include "ops/engine/array/ndarray.h"
#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Its input's elements, in the same order, in the node's shape.
struct ReshapeOp : NoSettings {
  MXPOOL_API static const Kind kKind;
};

// For both functions, `shape` must have as many elements as the input.
MXPOOL_API ExprPtr Reshape(ExprPtr input, const Shape& shape);
MXPOOL_API NDArray ReshapedView(const NDArray& array, const Shape& shape);

// MXNet's results have the shape (1,) where NumPy's have ().
inline Shape AtLeastOneAxis(const Shape& shape) { return shape.rank() == 0 ? Shape{1} : shape; }
// With a new axis of length 1, which is `axis` of the result.
inline Shape WithNewAxis(const Shape& shape, int64_t axis) {
  std::vector<int64_t> dims = shape;
  dims.push_back(1);
  std::rotate(dims.begin() + Shape(dims).CheckAxis(axis), dims.end() - 1, dims.end());
  return Shape(dims);
}

// The first axis, and all the others merged.
inline Shape AsMatrix(const Shape& shape) { return {shape[shape.CheckAxis(0)], shape.SizeFrom(1)}; }

// The shape in which a vector broadcasts along one axis of `shape`.
inline Shape AlongAxis(const Shape& shape, int axis) {
  Dims dims;
  for (int i = axis; i < shape.rank(); ++i) dims.push_back(i == axis ? shape[i] : 1);
  return Shape(dims);
}

}  // namespace mxpool
