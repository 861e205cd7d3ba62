#pragma once

#include <cstddef>

#include "ops/engine/region/region.h"
#include "ops/families/elementwise/convert.h"

namespace mxpool {

struct WriteIndices {
  int64_t* out;
  Axis axis;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const { out[i] = axis[i]; }
};

// As in MXNet, the start and the step are converted to the dtype first.
struct WriteArange {
  std::byte* out;
  DType dtype;
  double start;
  double step;
  int64_t repeat;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t steps = repeat == 1 ? i : i / repeat;
    VisitDType(dtype, [&](auto zero) {
      using T = decltype(zero);
      using Value = decltype(Widen(zero));
      using Sum = std::conditional_t<std::is_floating_point_v<Value>, Value, uint64_t>;
      const auto in_dtype = [](double value) { return static_cast<Sum>(Widen(Convert<T>(value))); };
      reinterpret_cast<T*>(out)[i] =
          Convert<T>(in_dtype(start) + static_cast<Sum>(steps) * in_dtype(step));
    });
  }
};

}  // namespace mxpool
