#include "ops/mxnet/graph/partial_shape.h"

#include <algorithm>

#include "storage/base/error.h"
#include "storage/base/text.h"

namespace mxpool {

bool IsComplete(const PartialShape& shape) {
  return std::count(shape.begin(), shape.end(), kUnknownDim) == 0;
}

Shape Completed(PartialShape shape, int64_t stand_in) {
  std::replace(shape.begin(), shape.end(), kUnknownDim, stand_in);
  return Shape(shape);
}

std::optional<PartialShape> Merged(PartialShape a, const PartialShape& b) {
  if (a.size() != b.size()) return std::nullopt;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == kUnknownDim) a[axis] = b[axis];
    if (b[axis] != kUnknownDim && b[axis] != a[axis]) return std::nullopt;
  }
  return a;
}

std::optional<PartialShape> Common(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank()) return std::nullopt;
  PartialShape common(a.rank());
  for (int axis = 0; axis < a.rank(); ++axis)
    common[axis] = a[axis] == b[axis] ? a[axis] : kUnknownDim;
  return common;
}

std::string FormatPartial(const PartialShape& shape) {
  std::vector<std::string> dims;
  for (const int64_t dim : shape) dims.push_back(dim == kUnknownDim ? "?" : StrCat(dim));
  return StrCat('(', Join(dims), shape.size() == 1 ? ",)" : ")");
}

}  // namespace mxpool
