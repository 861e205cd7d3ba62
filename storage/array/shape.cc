#include "storage/array/shape.h"

#include <algorithm>

#include "storage/base/error.h"

namespace mxpool {

Shape::Shape(const int64_t* first, const int64_t* last) {
  if (last - first > kMaxRank) {
    throw InvalidArgument(
        StrCat("an array has at most ", kMaxRank, " axes, and this one would have ", last - first));
  }
  dims_.append(first, last);
  int64_t extent = 1;  // counts zeros as 1: an empty array's strides must not overflow either
  for (const int64_t dim : dims_) {
    if (dim < 0) throw InvalidArgument(StrCat("shape ", *this, " has a negative dimension, ", dim));
    if (__builtin_mul_overflow(extent, std::max<int64_t>(dim, 1), &extent) ||
        extent > kMaxElements) {
      throw InvalidArgument(StrCat("shape ", *this, " is too large: the limit is 2^58 elements"));
    }
    size_ *= dim;
  }
}

int64_t Shape::SizeFrom(int axis) const {
  int64_t size = 1;
  for (; axis < rank(); ++axis) size *= dims_[axis];
  return size;
}

Dims Shape::Strides() const {
  Dims strides = dims_;
  int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= dims_[axis];
  }
  return strides;
}

Shape Shape::Replace(int axis, const Shape& inner) const {
  SmallVector<int64_t, 2 * kMaxRank> dims(begin(), begin() + axis);
  dims.append(inner.begin(), inner.end());
  dims.append(begin() + axis + 1, end());
  return {dims.begin(), dims.end()};
}

int Shape::CheckAxis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) {
    throw InvalidArgument(StrCat("axis ", axis, " is out of range for shape ", *this));
  }
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

std::string FormatTuple(const int64_t* first, const int64_t* last) {
  std::string text = "(";
  for (const int64_t* item = first; item != last; ++item) {
    text += (item == first ? "" : ", ") + std::to_string(*item);
  }
  return text + (last - first == 1 ? ",)" : ")");
}

}  // namespace mxpool
