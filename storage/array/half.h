#pragma once

#include <cstdint>
#include <cstring>

#include "storage/base/api.h"

namespace mxpool {

template <typename To, typename From>
MXPOOL_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// IEEE binary16. Both conversions give the bits that x86's F16C gives, NaNs included, so a value
// does not depend on whether a vector or a scalar loop converted it, or on the device.
struct Half {
  uint16_t bits;

  MXPOOL_HOST_DEVICE float ToFloat() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7FFFU;
    uint32_t result = (magnitude << 13) + (112U << 23);
    if (magnitude < 0x0400U) result = BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    if (magnitude >= 0x7C00U) result = (magnitude << 13) | 0x7F800000U;
    if (magnitude > 0x7C00U) result |= 0x00400000U;
    return BitCast<float>(sign | result);
  }

  // Rounds once, to nearest even.
  MXPOOL_HOST_DEVICE static Half FromDouble(double value) {
    const auto all = BitCast<uint64_t>(value);
    const uint64_t sign = (all >> 48) & 0x8000U;
    const uint64_t fraction = all & ((uint64_t{1} << 52) - 1);
    const int exponent = static_cast<int>((all >> 52) & 0x7FFU) - 1023;
    uint64_t magnitude = 0;
    if (exponent == 1024 && fraction != 0) {
      magnitude = 0x7E00U | (fraction >> 42);
    } else if (exponent > 15) {
      magnitude = 0x7C00U;
    } else if (exponent >= -25) {
      const bool subnormal = exponent < -14;
      const int shift = subnormal ? 28 - exponent : 42;
      const uint64_t significand = fraction | (uint64_t{1} << 52);
      const uint64_t bias = (uint64_t{1} << (shift - 1)) - 1 + ((significand >> shift) & 1);
      magnitude = ((significand + bias) >> shift) + (subnormal ? 0 : (exponent + 14) << 10);
    }
    return {static_cast<uint16_t>(sign | magnitude)};
  }
};

}  // namespace mxpool
