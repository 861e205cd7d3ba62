#pragma once

#include "ops/engine/region/region.h"
#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// Writes a region of a csr array in its dense form, a run of one row at a time.
struct DensifyCsr {
  static constexpr int64_t kRun = 64;

  const std::byte* values;
  const int64_t* indices;
  const int64_t* indptr;
  Axis rows;
  Axis columns;
  std::byte* out;
  DType dtype;

  MXPOOL_HOST_DEVICE int64_t runs() const { return CeilDiv(columns.count, kRun); }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    VisitDType(dtype, [&](auto zero) {
      using T = decltype(zero);
      const int64_t row = rows[i / runs()];
      const int64_t first = i % runs() * kRun;
      const int64_t last = first + kRun < columns.count ? first + kRun : columns.count;
      T* place = reinterpret_cast<T*>(out) + i / runs() * columns.count;
      const int64_t end = indptr[row + 1];
      const bool consecutive = columns.list == nullptr && columns.step == 1;
      int64_t at = 0;
      for (int64_t j = first; j < last; ++j) {
        if (j == first || !consecutive) at = LowerBound(indices, indptr[row], end, columns[j]);
        place[j] =
            at < end && indices[at] == columns[j] ? reinterpret_cast<const T*>(values)[at++] : zero;
      }
    });
  }
};

}  // namespace mxpool
