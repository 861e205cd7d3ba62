#pragma once

#include <cstddef>
#include <cstdint>

#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// One element from each row of `values`. Without `columns`, it takes the diagonal.
struct PickFromRows {
  DType dtype;
  const std::byte* values;
  int64_t length;
  const int64_t* columns;
  std::byte* out;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t at = row * length + (columns != nullptr ? columns[row] : row);
    VisitDType(dtype, [&](auto zero) {
      using T = decltype(zero);
      reinterpret_cast<T*>(out)[row] = reinterpret_cast<const T*>(values)[at];
    });
  }
};

}  // namespace mxpool
