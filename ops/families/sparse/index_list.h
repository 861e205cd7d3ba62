// Lists of row numbers, columns and places. They are worked out on the host whichever device they
// are for, and grow with the input, so they lie in the host's pool.
#pragma once

#include <cstdint>

#include "storage/array/dense_array.h"

namespace mxpool {

// Copies of a list share its numbers.
class MXPOOL_API IndexList {
 public:
  // Leaves the numbers unset. `origin` is a literal that errors name.
  IndexList(int64_t count, const char* origin)
      : array_(Context::Cpu(), Shape{count}, DType::kInt64, origin) {}
  // Shares an int64 array that the host can read, and copies any other.
  explicit IndexList(const DenseArray& array);

  int64_t size() const { return array_.shape().size(); }
  int64_t* begin() const { return array_.data_as<int64_t>(); }
  int64_t* end() const { return begin() + size(); }
  int64_t& operator[](int64_t i) const { return begin()[i]; }

  DenseArray On(Context context) const;
  // A view of the first `count` numbers.
  IndexList First(int64_t count) const { return IndexList(array_.View(0, Shape{count})); }
  // A new list that starts with as many of these numbers as it has room for.
  IndexList Resized(int64_t count, const char* origin) const;

 private:
  DenseArray array_;
};

// The positions that sort the numbers in ascending order. Equal numbers keep their order.
IndexList StableOrder(const IndexList& numbers, const char* origin);

// Each of the numbers once, in rising order.
IndexList Distinct(const IndexList& numbers, const char* origin);

// Both lists must be strictly increasing.
IndexList Union(const IndexList& a, const IndexList& b, const char* origin);
IndexList Intersection(const IndexList& a, const IndexList& b, const char* origin);

// The elements of a vector at these places, on its device. kAbsent gives a zero.
DenseArray Pick(const DenseArray& vector, const IndexList& places, const char* origin);

}  // namespace mxpool
