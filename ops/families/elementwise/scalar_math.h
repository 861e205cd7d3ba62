// The arithmetic in which integers and reals differ, for float, double and int64_t. Integers wrap
// around, and an integer divided by zero gives zero.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// From here on, softrelu(x) is x to the last bit of a float.
constexpr float kSoftreluLinear = 20;

// Unsigned converts an integer to a type whose overflow is defined, and Wrap converts it back. Both
// leave reals unchanged.
template <typename T>
MXPOOL_HOST_DEVICE auto Unsigned(T a) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(a);
}
template <typename T>
MXPOOL_HOST_DEVICE auto Wrap(T a) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, int64_t, T>>(a);
}

// -0.0, because adding it changes no value, whereas adding 0.0 would change -0.0.
template <typename T>
MXPOOL_HOST_DEVICE T NeutralZero() {
  return static_cast<T>(-0.0);
}

template <typename T>
MXPOOL_HOST_DEVICE T Magnitude(T a) {
  if constexpr (std::is_integral_v<T>) {
    return a < 0 ? Wrap(-Unsigned(a)) : a;
  } else {
    return std::fabs(a);
  }
}

template <typename T>
MXPOOL_HOST_DEVICE T Quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0 || b == -1) return Wrap(Unsigned(a) * Unsigned(b));
  }
  return a / b;
}

// Has the sign of `b`.
template <typename T>
MXPOOL_HOST_DEVICE T Remainder(T a, T b) {
  T rest = 0;
  if constexpr (std::is_integral_v<T>) {
    if (b != 0 && b != -1) rest = a % b;
  } else {
    if (b != 0) rest = std::fmod(a, b);
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// NumPy's steps. floor(a / b) would be wrong where a / b rounds up, as 1 / 0.1 does.
template <typename T>
MXPOOL_HOST_DEVICE T FlooredQuotient(T a, T b) {
  if (b == 0) return Quotient(a, b);
  if constexpr (std::is_integral_v<T>) {
    return Quotient(a, b) - (Remainder(a, b) != 0 && (a < 0) != (b < 0) ? 1 : 0);
  } else {
    const T rest = std::fmod(a, b);
    const T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    return near - std::floor(near) > T{0.5} ? std::ceil(near) : std::floor(near);
  }
}

template <typename T>
MXPOOL_HOST_DEVICE T NormalCdf(T a) {
  constexpr auto kScale = static_cast<T>(-M_SQRT1_2);
  const T z = a * kScale;
  const T tail = std::erfc(z) / 2;
  // Far out, erfc multiplies what z lost in rounding by about 2z.
  const T lost = std::fma(a, kScale, -z) + a * static_cast<T>(-M_SQRT1_2 - kScale);
  return z > 1 && tail > 0 ? tail * (1 - 2 * z * lost) : tail;
}

template <typename T>
MXPOOL_HOST_DEVICE T Power(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b < 0 && a != 1 && a != -1) return 0;
    uint64_t power = 1;
    for (uint64_t base = Unsigned(a), left = Unsigned(b); left != 0; left /= 2, base *= base) {
      if (left % 2 != 0) power *= base;
    }
    return Wrap(power);
  } else {
    // A GPU's pow may be inexact even for these, which a square and its gradient take.
    return b == 2 ? a * a : (b == 1 ? a : std::pow(a, b));
  }
}

}  // namespace mxpool
