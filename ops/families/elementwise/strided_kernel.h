#pragma once

#include "ops/engine/expr/float_lines.h"
#include "ops/engine/region/region.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// Each index writes `run` results of one row.
struct ReadStrided {
  const std::byte* first;
  FloatFormat format;
  int64_t row_stride, column_stride;
  Axis rows, columns;
  int64_t run;  // it divides the number of columns
  std::byte* out;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const Division place = Divide(i * run, columns.count);
    const std::byte* row = first + rows[place.quotient] * row_stride;
    for (int64_t k = 0; k < run; ++k) {
      const double value = LoadFloat(format, row + columns[place.remainder + k] * column_stride);
      if (format == FloatFormat::kFloat64) {
        reinterpret_cast<double*>(out)[i * run + k] = value;
      } else {
        reinterpret_cast<float*>(out)[i * run + k] = static_cast<float>(value);
      }
    }
  }
};

}  // namespace mxpool
