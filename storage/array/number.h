#pragma once

#include <cstdint>
#include <type_traits>

#include "storage/array/dtype.h"

namespace mxpool {

// A scalar operand, in both forms: a double cannot hold every int64.
struct Number {
  double real = 0;
  int64_t whole = 0;

  // `whole` is the value truncated toward zero and clamped to int64's range, or 0 for NaN.
  static Number Of(double value) {
    if (value > -0x1p63 && value < 0x1p63) return {value, static_cast<int64_t>(value)};
    return {value, value > 0 ? INT64_MAX : (value < 0 ? INT64_MIN : 0)};
  }

  template <typename T>
  MXPOOL_HOST_DEVICE T As() const {
    return std::is_integral_v<T> ? static_cast<T>(whole) : static_cast<T>(real);
  }
};

}  // namespace mxpool
