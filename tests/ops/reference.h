// Regions and their values by plain arithmetic, for the tests to expect.
#pragma once

#include <vector>

#include "ops/engine/read/consumers.h"
#include "ops/engine/region/region.h"
#include "tests/support.h"

namespace mxpool {

template <typename T>
std::vector<T> ReadVector(const ExprPtr& expr) {
  std::vector<T> values(expr->shape().size());
  ReadInto(expr, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

using Indices = std::vector<int64_t>;

inline Axis RandomRange(Random& random, int64_t dim) {
  if (random.OneIn(3)) return Axis::Whole(dim);
  const int64_t start = random.Between(0, dim - 1);
  const int64_t step = (random.OneIn(2) ? 1 : random.Between(1, dim)) * (random.OneIn(4) ? -1 : 1);
  return {start, step, random.Between(1, (step > 0 ? dim - 1 - start : -start) / step + 1)};
}

inline Indices IndicesOf(const Axis& range) {
  Indices indices;
  for (int64_t i = 0; i < range.count; ++i) indices.push_back(range.start + range.step * i);
  return indices;
}

// The offsets, in row-major order, of the product of `chosen`. An absent index gives kAbsent.
inline Indices OffsetsOf(const Shape& shape, const std::vector<Indices>& chosen) {
  Indices offsets{0};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    Indices longer;
    for (const int64_t outer : offsets) {
      for (const int64_t index : chosen[axis]) {
        longer.push_back(outer == kAbsent || index == kAbsent ? kAbsent
                                                              : outer * shape[axis] + index);
      }
    }
    offsets = longer;
  }
  return offsets;
}

}  // namespace mxpool
