// Functions of one or two numbers, for float, double and int64_t.
#pragma once

#include <cmath>
#include <cstddef>

#include "storage/array/number.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

// Pickles hold these numbers: add at the end.
enum class Function {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kModulo,
  kPower,
  kMaximum,
  kMinimum,
  kEqual,
  kNotEqual,
  kGreater,
  kGreaterEqual,
  kLesser,
  kLesserEqual,
  kNegative,
  kAbs,
  kSign,
  kSquare,
  kRelu,
  // From here on, integers are computed as doubles.
  kLeaky,
  kElu,
  kSqrt,
  kRsqrt,
  kReciprocal,
  kExp,
  kLog,
  kSigmoid,
  kTanh,
  kSoftrelu,
  kSoftsign,
  kGelu,
  kFloor,
  kCeil,
};
constexpr int kNumFunctions = static_cast<int>(Function::kCeil) + 1;

constexpr bool TakesIntegers(Function function) { return function < Function::kLeaky; }

// From here on, softrelu(x) is x to the last bit of a float.
constexpr float kSoftreluLinear = 20;

// Integers wrap around, and dividing one by zero gives zero.
MXPOOL_HOST_DEVICE int64_t ApplyToIntegers(Function function, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (function) {
    case Function::kAdd: return static_cast<int64_t>(x + y);
    case Function::kSubtract: return static_cast<int64_t>(x - y);
    case Function::kMultiply: return static_cast<int64_t>(x * y);
    case Function::kSquare: return static_cast<int64_t>(x * x);
    case Function::kNegative: return static_cast<int64_t>(0 - x);
    case Function::kAbs: return static_cast<int64_t>(a < 0 ? 0 - x : x);
    case Function::kDivide: return b == 0 || b == -1 ? static_cast<int64_t>(x * y) : a / b;
    case Function::kModulo: {
      const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Function::kPower: {
      if (b < 0 && a != 1 && a != -1) return 0;
      uint64_t power = 1;
      for (uint64_t base = x, left = y; left != 0; left /= 2, base *= base) {
        if (left % 2 != 0) power *= base;
      }
      return static_cast<int64_t>(power);
    }
    default: return 0;
  }
}

template <typename T>
MXPOOL_HOST_DEVICE T ApplyToReals(Function function, T a, T b) {
  switch (function) {
    case Function::kAdd: return a + b;
    case Function::kSubtract: return a - b;
    case Function::kMultiply: return a * b;
    case Function::kSquare: return a * a;
    case Function::kNegative: return -a;
    case Function::kAbs: return std::fabs(a);
    case Function::kDivide: return a / b;
    case Function::kModulo: {
      const T rest = b == 0 ? 0 : std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Function::kPower: return std::pow(a, b);
    case Function::kLeaky: return a > 0 ? a : a * b;
    case Function::kElu: return a > 0 ? a : b * std::expm1(a);
    case Function::kSqrt: return std::sqrt(a);
    case Function::kRsqrt: return 1 / std::sqrt(a);
    case Function::kReciprocal: return 1 / a;
    case Function::kExp: return std::exp(a);
    case Function::kLog: return std::log(a);
    case Function::kSigmoid: return 1 / (1 + std::exp(-a));
    case Function::kTanh: return std::tanh(a);
    case Function::kSoftrelu: return a > 2 * kSoftreluLinear ? a : std::log1p(std::exp(a));
    case Function::kSoftsign: return a / (1 + std::fabs(a));
    case Function::kGelu: return a * (1 + std::erf(a * static_cast<T>(M_SQRT1_2))) / 2;
    case Function::kFloor: return std::floor(a);
    case Function::kCeil: return std::ceil(a);
    default: return 0;
  }
}

// A function of one number ignores `b`.
template <typename T>
MXPOOL_HOST_DEVICE T Apply(Function function, T a, T b) {
  switch (function) {
    case Function::kMaximum: return a > b || IsNan(a) ? a : b;
    case Function::kMinimum: return a < b || IsNan(a) ? a : b;
    case Function::kEqual: return a == b ? 1 : 0;
    case Function::kNotEqual: return a != b ? 1 : 0;
    case Function::kGreater: return a > b ? 1 : 0;
    case Function::kGreaterEqual: return a >= b ? 1 : 0;
    case Function::kLesser: return a < b ? 1 : 0;
    case Function::kLesserEqual: return a <= b ? 1 : 0;
    case Function::kSign: return a > 0 ? 1 : (a < 0 ? -1 : 0);
    case Function::kRelu: return a <= 0 ? 0 : a;
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    return ApplyToIntegers(function, a, b);
  } else {
    return ApplyToReals(function, a, b);
  }
}

// An operand that is null stands for `scalar`. `out` may be one of the operands.
struct MapTask {
  Function function;
  DType dtype;
  const std::byte* a;
  const std::byte* b;
  Number scalar;
  std::byte* out;
  int64_t count;
};

void MapOnCpu(const MapTask& task);
void MapOnGpu(Stream& stream, const MapTask& task);

}  // namespace mxpool
