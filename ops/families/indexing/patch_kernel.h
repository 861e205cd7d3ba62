#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/engine/region/region.h"
#include "storage/array/dtype.h"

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

  MXPOOL_HOST_DEVICE int64_t FirstFrom(int64_t place, int64_t low, int64_t high) const {
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (places[middle] < place) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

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
      for (int64_t i = FirstFrom(first, 0, count); i < count && places[i] - first < columns.count;
           ++i) {
        Copy(i, row * columns.count + places[i] - first);
      }
      return;
    }
    const int64_t begin = FirstFrom(start, 0, count);
    const int64_t end = FirstFrom(start + length, begin, count);
    for (int64_t column = 0; column < columns.count && begin < end; ++column) {
      const int64_t i = FirstFrom(start + columns[column], begin, end);
      if (i < end && places[i] == start + columns[column]) Copy(i, row * columns.count + column);
    }
  }
};

}  // namespace mxpool
