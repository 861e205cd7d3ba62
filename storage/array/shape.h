#pragma once

#include <dmlc/logging.h>

#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <vector>

#include "storage/base/api.h"
#include "storage/base/small_vector.h"

namespace mxpool {

constexpr int kMaxRank = 16;
// With this limit, any byte offset, and the sum of two offsets, fits in 64 bits.
constexpr int64_t kMaxElements = int64_t{1} << 58;

using Dims = SmallVector<int64_t, kMaxRank>;

// The constructor checks the dimensions, so that no product of them can overflow later.
class MXPOOL_API Shape {
 public:
  Shape() = default;
  Shape(const int64_t* first, const int64_t* last);
  Shape(std::initializer_list<int64_t> dims) : Shape(dims.begin(), dims.end()) {}
  explicit Shape(const Dims& dims) : Shape(dims.begin(), dims.end()) {}
  explicit Shape(const std::vector<int64_t>& dims)
      : Shape(dims.data(), dims.data() + dims.size()) {}

  int rank() const { return dims_.size(); }
  int64_t size() const { return size_; }
  int64_t operator[](int axis) const { return dims_[axis]; }
  int64_t back() const { return dims_.back(); }
  const int64_t* begin() const { return dims_.begin(); }
  const int64_t* end() const { return dims_.end(); }

  // The product of the dimensions from `axis` on.
  int64_t SizeFrom(int axis) const;
  // Row-major, in elements.
  Dims Strides() const;
  // This shape with one axis replaced by all of `inner`.
  Shape Replace(int axis, const Shape& inner) const;
  Shape With(int axis, int64_t dim) const { return Replace(axis, Shape{dim}); }
  // Checks the range of an axis that may count from the end, and returns it counted from 0.
  int CheckAxis(int64_t axis) const;

  operator std::vector<int64_t>() const { return {begin(), end()}; }
  bool operator==(const Shape& other) const { return dims_ == other.dims_; }
  bool operator!=(const Shape& other) const { return dims_ != other.dims_; }

 private:
  Dims dims_;
  int64_t size_ = 1;
};

// As Python prints a tuple.
MXPOOL_API std::string FormatTuple(const int64_t* first, const int64_t* last);

inline std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << FormatTuple(shape.begin(), shape.end());
}

}  // namespace mxpool
