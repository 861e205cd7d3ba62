#pragma once

#include <vector>

#include "storage/array/shape.h"
#include "storage/base/error.h"
#include "storage/base/text.h"

namespace mxpool {

// The axes that are named, rising and counted from 0, or with `exclude` the others. No names mean
// all axes.
inline Dims AxesOf(const Shape& shape, const std::vector<int64_t>& given, bool exclude = false) {
  std::vector<bool> named(shape.rank());
  for (const int64_t axis : given) {
    if (named[shape.CheckAxis(axis)]) throw InvalidArgument(StrCat("axis ", axis, " is repeated"));
    named[shape.CheckAxis(axis)] = true;
  }
  Dims axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (given.empty() || named[axis] != exclude) axes.push_back(axis);
  }
  return axes;
}

inline Shape ReducedShape(Shape shape, const Dims& axes, bool keepdims) {
  for (int i = axes.size() - 1; i >= 0; --i) {
    shape = shape.Replace(static_cast<int>(axes[i]), keepdims ? Shape{1} : Shape{});
  }
  return shape;
}

}  // namespace mxpool
