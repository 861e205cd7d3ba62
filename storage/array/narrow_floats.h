// Floats of 16 bits. Each has ToFloat, and From, which rounds once to nearest even.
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

  MXPOOL_HOST_DEVICE static Half From(double value) {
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

// The upper half of a float32.
struct Bfloat16 {
  uint16_t bits;

  MXPOOL_HOST_DEVICE float ToFloat() const { return BitCast<float>(uint32_t{bits} << 16); }

  MXPOOL_HOST_DEVICE static Bfloat16 From(float value) {
    const auto all = BitCast<uint32_t>(value);
    const bool is_nan = (all & 0x7FFFFFFFU) > 0x7F800000U;
    return {
        static_cast<uint16_t>((is_nan ? all | 0x400000U : all + 0x7FFFU + (all >> 16 & 1)) >> 16)};
  }

  // An inexact float32 is cut toward zero and made odd, so that it cannot pass for a tie.
  MXPOOL_HOST_DEVICE static Bfloat16 From(double value) {
    const auto near = static_cast<float>(value);
    const bool is_beyond = value > 0 ? near > value : near < value;
    const uint32_t cut = BitCast<uint32_t>(near) - (is_beyond ? 1 : 0);
    return From(BitCast<float>(near != value ? cut | 1 : cut));
  }
};

}  // namespace mxpool
