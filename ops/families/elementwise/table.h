// The function table: all that is known of each elementwise function, in one row. The enum, the
// kernels of every device, the rewrites and the catalog's plain operators are made from it.
#pragma once

#include <cmath>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "ops/families/elementwise/scalar_math.h"

namespace mxpool {

// The columns:
// - the enumerator, and the number that pickles hold, which must never change;
// - the name, and how many operands it takes;
// - its Domain;
// - its Trend in `a` where `b` is a scalar or absent, and in `b` where `a` is a scalar;
// - a summary, which makes it an operator of that name, or "" if the catalog names it otherwise;
// - the kernel, an expression in `a` and `b` of type T: float, double or int64_t.
// Each function's derivative is in ops/families/autograd/derivatives.cc.
// clang-format off
#define MXPOOL_FUNCTIONS(ROW)                                                                      \
  ROW(kAdd, 0, "add", 2, kAll, kRises, kRises, "", Wrap(Unsigned(a) + Unsigned(b)))                \
  ROW(kSubtract, 1, "subtract", 2, kAll, kRises, kFalls, "", Wrap(Unsigned(a) - Unsigned(b)))      \
  ROW(kMultiply, 2, "multiply", 2, kAll, kBySign, kBySign, "", Wrap(Unsigned(a) * Unsigned(b)))    \
  ROW(kDivide, 3, "divide", 2, kAll, kBySign, kNone, "", Quotient(a, b))                           \
  ROW(kModulo, 4, "modulo", 2, kAll, kNone, kNone, "", Remainder(a, b))                            \
  ROW(kPower, 5, "power", 2, kAll, kNone, kNone, "", Power(a, b))                                  \
  ROW(kMaximum, 6, "maximum", 2, kAll, kRises, kRises, "", a > b || IsNan(a) ? a : b)              \
  ROW(kMinimum, 7, "minimum", 2, kAll, kRises, kRises, "", a < b || IsNan(a) ? a : b)              \
  ROW(kEqual, 8, "equal", 2, kAll, kNone, kNone, "1 where a == b, else 0", a == b ? 1 : 0)         \
  ROW(kNotEqual, 9, "not_equal", 2, kAll, kNone, kNone, "1 where a != b, else 0", a != b ? 1 : 0)  \
  ROW(kGreater, 10, "greater", 2, kAll, kNone, kNone, "1 where a > b, else 0", a > b ? 1 : 0)      \
  ROW(kGreaterEqual, 11, "greater_equal", 2, kAll, kNone, kNone, "1 where a >= b, else 0",         \
      a >= b ? 1 : 0)                                                                              \
  ROW(kLesser, 12, "lesser", 2, kAll, kNone, kNone, "1 where a < b, else 0", a < b ? 1 : 0)        \
  ROW(kLesserEqual, 13, "lesser_equal", 2, kAll, kNone, kNone, "1 where a <= b, else 0",           \
      a <= b ? 1 : 0)                                                                              \
  ROW(kLogicalAnd, 36, "logical_and", 2, kAll, kNone, kNone, "1 where neither is 0, else 0",       \
      a != 0 && b != 0 ? 1 : 0)                                                                    \
  ROW(kLogicalOr, 37, "logical_or", 2, kAll, kNone, kNone, "0 where both are 0, else 1",           \
      a != 0 || b != 0 ? 1 : 0)                                                                    \
  ROW(kLogicalXor, 38, "logical_xor", 2, kAll, kNone, kNone, "1 where just one is 0, else 0",      \
      (a != 0) != (b != 0) ? 1 : 0)                                                                \
  ROW(kKeepIf, 40, "keep_if", 2, kAll, kNone, kNone, "", b != 0 ? a : NeutralZero<T>())            \
  ROW(kKeepUnless, 41, "keep_unless", 2, kAll, kNone, kNone, "", b == 0 ? a : NeutralZero<T>())    \
  ROW(kReluGradient, 48, "relu_gradient", 2, kAll, kNone, kNone, "",                               \
      IsNan(b) ? b : (b > 0 ? a : NeutralZero<T>()))                                               \
  ROW(kLeaky, 19, "leaky", 2, kReals, kRisesIfPositive, kNone, "", a > 0 ? a : a * b)              \
  ROW(kElu, 20, "elu", 2, kReals, kRisesIfPositive, kNone, "", a > 0 ? a : b * std::expm1(a))      \
  ROW(kLogicalNot, 39, "logical_not", 1, kAll, kNone, kNone, "1 where x is 0, else 0",             \
      a == 0 ? 1 : 0)                                                                              \
  ROW(kNegative, 14, "negative", 1, kAll, kFalls, kNone, "-x", Wrap(-Unsigned(a)))                 \
  ROW(kAbs, 15, "abs", 1, kAll, kNone, kNone, "The absolute value", Magnitude(a))                  \
  ROW(kSign, 16, "sign", 1, kAll, kNone, kNone, "1, 0 or -1", a > 0 ? 1 : (a < 0 ? -1 : 0))        \
  ROW(kSquare, 17, "square", 1, kAll, kNone, kNone, "x * x", Wrap(Unsigned(a) * Unsigned(a)))      \
  ROW(kRelu, 18, "relu", 1, kAll, kRises, kNone, "max(x, 0)", a <= 0 ? 0 : a)                      \
  ROW(kSqrt, 21, "sqrt", 1, kReals, kRisesFromZero, kNone, "The square root", std::sqrt(a))        \
  ROW(kRsqrt, 22, "rsqrt", 1, kReals, kNone, kNone, "1 / sqrt(x)", 1 / std::sqrt(a))               \
  ROW(kReciprocal, 23, "reciprocal", 1, kReals, kNone, kNone, "1 / x", 1 / a)                      \
  ROW(kExp, 24, "exp", 1, kReals, kRises, kNone, "The exponential", std::exp(a))                   \
  ROW(kExpm1, 34, "expm1", 1, kReals, kRises, kNone, "exp(x) - 1, accurate near 0", std::expm1(a)) \
  ROW(kLog, 25, "log", 1, kReals, kRisesFromZero, kNone, "The natural logarithm", std::log(a))     \
  ROW(kLog1p, 33, "log1p", 1, kReals, kRisesFromZero, kNone, "log(1 + x), accurate near 0",        \
      std::log1p(a))                                                                               \
  ROW(kLog2, 35, "log2", 1, kReals, kRisesFromZero, kNone, "The logarithm to base 2",              \
      std::log2(a))                                                                                \
  ROW(kSigmoid, 26, "sigmoid", 1, kReals, kRises, kNone, "1 / (1 + exp(-x))",                      \
      1 / (1 + std::exp(-a)))                                                                      \
  ROW(kTanh, 27, "tanh", 1, kReals, kRises, kNone, "The hyperbolic tangent", std::tanh(a))         \
  ROW(kSoftrelu, 28, "softrelu", 1, kReals, kRises, kNone, "",                                     \
      a > 2 * kSoftreluLinear ? a : std::log1p(std::exp(a)))                                       \
  ROW(kSoftsign, 29, "softsign", 1, kReals, kNone, kNone, "x / (1 + abs(x))",                      \
      a / (1 + std::fabs(a)))                                                                      \
  ROW(kGelu, 30, "gelu", 1, kReals, kNone, kNone, "",                                              \
      a * (1 + std::erf(a * static_cast<T>(M_SQRT1_2))) / 2)                                       \
  ROW(kFloor, 31, "floor", 1, kReals, kRises, kNone, "The values rounded down", std::floor(a))     \
  ROW(kCeil, 32, "ceil", 1, kReals, kRises, kNone, "The values rounded up", std::ceil(a))           \
  ROW(kRound, 42, "round", 1, kReals, kRises, kNone, "The nearest integers, with halves outwards", \
      std::round(a))                                                                               \
  ROW(kRint, 43, "rint", 1, kReals, kRises, kNone, "The nearest integers, with halves down",       \
      a - std::floor(a) <= std::ceil(a) - a ? std::floor(a) : std::ceil(a))                        \
  ROW(kTrunc, 44, "trunc", 1, kReals, kRises, kNone, "The values rounded towards 0",               \
      std::trunc(a))                                                                               \
  ROW(kLog10, 45, "log10", 1, kReals, kRisesFromZero, kNone, "The logarithm to base 10",           \
      std::log10(a))                                                                               \
  ROW(kCbrt, 46, "cbrt", 1, kReals, kRises, kNone, "The cube root", std::cbrt(a))                  \
  ROW(kErf, 47, "erf", 1, kReals, kRises, kNone, "The error function", std::erf(a))
// clang-format on

enum class Function {
#define MXPOOL_ENUMERATOR(id, number, ...) id = (number),
  MXPOOL_FUNCTIONS(MXPOOL_ENUMERATOR)
#undef MXPOOL_ENUMERATOR
};

// A function whose domain is kReals computes integers as doubles.
enum class Domain { kAll, kReals };

// How the result changes as one operand grows, up to rounding, if any other operand is a finite
// scalar. A trend holds for infinities too, and gives NaN only for NaN. Unequal operands may give
// equal results.
enum class Trend {
  kNone,
  kRises,
  kFalls,
  kRisesFromZero,    // rises, but may give NaN below zero
  kRisesIfPositive,  // rises if the scalar is positive
  kBySign,           // rises if the scalar is positive, and falls if it is negative
};

struct FunctionRow {
  Function function;
  const char* name;
  int operands;
  Domain domain;
  Trend in_first;
  Trend in_second;
  const char* summary;
};

inline constexpr FunctionRow kFunctionTable[] = {
#define MXPOOL_ROW(id, number, name, operands, domain, first, second, summary, ...) \
  {Function::id, name, operands, Domain::domain, Trend::first, Trend::second, summary},
    MXPOOL_FUNCTIONS(MXPOOL_ROW)
#undef MXPOOL_ROW
};

// Throws for a number that is not in the table, as one from a later version's pickle may be.
const FunctionRow& RowOf(Function function);
std::ostream& operator<<(std::ostream& out, Function function);

// A function of one operand ignores `b`.
template <typename T>
MXPOOL_HOST_DEVICE T Apply(Function function, T a, T b) {
  switch (function) {
#define MXPOOL_CASE(id, number, name, operands, domain, first, second, summary, kernel)         \
  case Function::id:                                                                            \
    if constexpr (std::is_floating_point_v<T> || Domain::domain == Domain::kAll) return kernel; \
    break;
    MXPOOL_FUNCTIONS(MXPOOL_CASE)
#undef MXPOOL_CASE
  }
  return 0;
}

}  // namespace mxpool
