#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/engine/region/region.h"
#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// Writes the patch's values into one row of a region.
struct PatchRow {
  DType dtype;
  Axis rows;
  Axis columns;
  int64_t length;  // of the matrix's rows
  const int64_t* places;
  const std::byte* values;
  int64_t count;
  std::byte* out;

  MXPOOL_HOST_DEVICE void Copy(int64_t from, int64_t to) const {
    VisitDType(dtype, [&](auto zero) {
      using T = decltype(zero);
      reinterpret_cast<T*>(out)[to] = reinterpret_cast<const T*>(values)[from];
    });
  }

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t start = rows[row] * length;
    if (columns.list == nullptr && columns.step == 1) {
      const int64_t first = start + columns.start;
      for (int64_t i = LowerBound(places, int64_t{0}, count, first);
           i < count && places[i] - first < columns.count; ++i) {
        Copy(i, row * columns.count + places[i] - first);
      }
      return;
    }
    const int64_t begin = LowerBound(places, int64_t{0}, count, start);
    const int64_t end = LowerBound(places, begin, count, start + length);
    for (int64_t column = 0; column < columns.count && begin < end; ++column) {
      const int64_t i = LowerBound(places, begin, end, start + columns[column]);
      if (i < end && places[i] == start + columns[column]) Copy(i, row * columns.count + column);
    }
  }
};

}  // namespace mxpool
