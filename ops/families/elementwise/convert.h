#pragma once

#include <cstdint>
#include <type_traits>

#include "storage/array/dtype.h"

namespace mxpool {

// Converts one value to another dtype. The result is defined for every input, and the same on every
// device. Floats are truncated toward zero. Floats out of range, and NaN, become the lowest int32
// or int64 as they do on x86, and narrower integers wrap.
template <typename To, typename From>
MXPOOL_HOST_DEVICE To Convert(From from) {
  const auto value = Widen(from);
  using Value = std::remove_const_t<decltype(value)>;
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool{static_cast<uint8_t>(value != 0)};
  } else if constexpr (kIsNarrowFloat<To>) {
    return To::From(
        static_cast<std::conditional_t<std::is_same_v<Value, float>, float, double>>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<Value>) {
    using Whole = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr Value kLimit = sizeof(To) == 8 ? 0x1p63 : 0x1p31;
    return static_cast<To>(
        static_cast<Whole>(value >= -kLimit && value < kLimit ? value : -kLimit));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
}

}  // namespace mxpool
