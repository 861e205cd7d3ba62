// The function table: all that is known of each elementwise function, in one row. The kernels of
// every device, the gradient, the rewrites, and the function in C++, in Python, in graphs and
// behind NumPy's ufunc are made from it.
#pragma once

// The columns:
// - the name in C++, and the number that pickles hold, which must never change;
// - the name elsewhere, and that of NumPy's ufunc with this meaning, or "";
// - how many operands it takes, and its Domain (ops/families/elementwise/table.h);
// - its Trend in `a` where `b` is a scalar or absent, and in `b` where `a` is a scalar;
// - a summary, which makes it an operator of that name in nd and sym, or "";
// - the kernel, an expression in `a` and `b` of type T: float, double or int64_t;
// - the gradients of `a` and of `b`, as Terms, where the result `y` has the gradient `g`. At a kink
//   they are MXNet's.
// clang-format off
#define MXPOOL_FUNCTIONS(ROW) \
  ROW(Add, 0, "add", "add", 2, kAll, kRises, kRises, "", Wrap(Unsigned(a) + Unsigned(b)), g, g) \
  ROW(Subtract, 1, "subtract", "subtract", 2, kAll, kRises, kFalls, "", \
      Wrap(Unsigned(a) - Unsigned(b)), g, -g) \
  ROW(Multiply, 2, "multiply", "multiply", 2, kAll, kBySign, kBySign, "", \
      Wrap(Unsigned(a) * Unsigned(b)), (g * b), (g * a)) \
  ROW(Divide, 3, "divide", "divide", 2, kQuotient, kBySign, kNone, "", \
      Quotient(a, b), g / b, -(g * y) / b) \
  ROW(FloorDivide, 49, "floor_divide", "floor_divide", 2, kAll, kNone, kNone, "", \
      FlooredQuotient(a, b), 0, 0) \
  ROW(Modulo, 4, "modulo", "", 2, kAll, kNone, kNone, "", \
      Remainder(a, b), g, -g * Of(F::kFloor, a / b)) \
  ROW(ModuloOrNan, 54, "modulo_or_nan", "remainder", 2, kAll, kNone, kNone, "", \
      b == 0 ? T(std::is_integral_v<T> ? 0 : NAN) : Remainder(a, b), g, -g * Of(F::kFloor, a / b)) \
  ROW(Power, 5, "power", "power", 2, kAll, kNone, kNone, "", \
      Power(a, b), g * (b * Of(F::kPower, a, b - 1)), g * (y * Of(F::kLog, a))) \
  ROW(Maximum, 6, "maximum", "maximum", 2, kAll, kRises, kRises, "", \
      a > b || IsNan(a) ? a : b, Where(a >= b, g), Where(b > a, g)) \
  ROW(Minimum, 7, "minimum", "minimum", 2, kAll, kRises, kRises, "", \
      a < b || IsNan(a) ? a : b, Where(b >= a, g), Where(a > b, g)) \
  ROW(Equal, 8, "equal", "equal", 2, kTest, kNone, kNone, "Whether a == b", a == b, 0, 0) \
  ROW(NotEqual, 9, "not_equal", "not_equal", 2, kTest, kNone, kNone, "Whether a != b", a != b, 0, 0) \
  ROW(Greater, 10, "greater", "greater", 2, kTest, kNone, kNone, "Whether a > b", a > b, 0, 0) \
  ROW(GreaterEqual, 11, "greater_equal", "greater_equal", 2, kTest, kNone, kNone, "Whether a >= b", \
      a >= b, 0, 0) \
  ROW(Lesser, 12, "lesser", "less", 2, kTest, kNone, kNone, "Whether a < b", a < b, 0, 0) \
  ROW(LesserEqual, 13, "lesser_equal", "less_equal", 2, kTest, kNone, kNone, "Whether a <= b", \
      a <= b, 0, 0) \
  ROW(LogicalAnd, 36, "logical_and", "logical_and", 2, kTest, kNone, kNone, "Whether neither is 0", \
      a != 0 && b != 0, 0, 0) \
  ROW(LogicalOr, 37, "logical_or", "logical_or", 2, kTest, kNone, kNone, "Whether either is not 0", \
      a != 0 || b != 0, 0, 0) \
  ROW(LogicalXor, 38, "logical_xor", "logical_xor", 2, kTest, kNone, kNone, "Whether just one is 0", \
      (a != 0) != (b != 0), 0, 0) \
  ROW(KeepIf, 40, "keep_if", "", 2, kAll, kNone, kNone, "", \
      b != 0 ? a : NeutralZero<T>(), Where(b, g), 0) \
  ROW(KeepUnless, 41, "keep_unless", "", 2, kAll, kNone, kNone, "", \
      b == 0 ? a : NeutralZero<T>(), Unless(b, g), 0) \
  ROW(ReluGradient, 48, "relu_gradient", "", 2, kAll, kNone, kNone, "", \
      IsNan(b) ? b : (b > 0 ? a : NeutralZero<T>()), Of(F::kReluGradient, g, b), 0) \
  ROW(Leaky, 19, "leaky", "", 2, kReals, kRisesIfPositive, kNone, "", \
      a > 0 ? a : a * b, Where(a > 0, g) + Unless(a > 0, g * b), Unless(a > 0, g * a)) \
  ROW(Elu, 20, "elu", "", 2, kReals, kRisesIfPositive, kNone, "", a > 0 ? a : b * std::expm1(a), \
      Where(a > 0, g) + Unless(a > 0, g * (y + b)), Unless(a > 0, g * Of(F::kExpm1, a))) \
  ROW(LogicalNot, 39, "logical_not", "logical_not", 1, kTest, kNone, kNone, "Whether x is 0", \
      a == 0, 0, 0) \
  ROW(IsNan, 50, "isnan", "isnan", 1, kTest, kNone, kNone, "", IsNan(a), 0, 0) \
  ROW(IsInfinite, 51, "isinf", "isinf", 1, kTest, kNone, kNone, "", Magnitude(a) == INFINITY, 0, 0) \
  ROW(IsFinite, 52, "isfinite", "isfinite", 1, kTest, kNone, kNone, "", Magnitude(a) < INFINITY, 0, 0) \
  ROW(Negative, 14, "negative", "negative", 1, kAll, kFalls, kNone, "-x", Wrap(-Unsigned(a)), -g, 0) \
  ROW(Abs, 15, "abs", "absolute", 1, kAll, kNone, kNone, "The absolute value", \
      Magnitude(a), g * Of(F::kSign, a), 0) \
  ROW(Sign, 16, "sign", "", 1, kAll, kNone, kNone, "1, 0 or -1", a > 0 ? 1 : (a < 0 ? -1 : 0), 0, 0) \
  ROW(SignOrNan, 55, "sign_or_nan", "sign", 1, kAll, kNone, kNone, "", \
      a > 0 ? 1 : (a < 0 ? -1 : Magnitude(a)), 0, 0) \
  ROW(Square, 17, "square", "square", 1, kAll, kNone, kNone, "x * x", \
      Wrap(Unsigned(a) * Unsigned(a)), g * 2 * a, 0) \
  ROW(Relu, 18, "relu", "", 1, kAll, kRises, kNone, "max(x, 0)", \
      a <= 0 ? 0 : a, Of(F::kReluGradient, g, y), 0) \
  ROW(Sqrt, 21, "sqrt", "sqrt", 1, kReals, kRisesFromZero, kNone, "The square root", \
      std::sqrt(a), g * 0.5 / y, 0) \
  ROW(Rsqrt, 22, "rsqrt", "", 1, kReals, kNone, kNone, "1 / sqrt(x)", \
      1 / std::sqrt(a), g * -0.5 * y / a, 0) \
  ROW(Reciprocal, 23, "reciprocal", "reciprocal", 1, kReals, kNone, kNone, "1 / x", 1 / a, -g * y * y, 0) \
  ROW(Exp, 24, "exp", "exp", 1, kReals, kRises, kNone, "The exponential", std::exp(a), (g * y), 0) \
  ROW(Expm1, 34, "expm1", "expm1", 1, kReals, kRises, kNone, "exp(x) - 1, accurate near 0", \
      std::expm1(a), g * Of(F::kExp, a), 0) \
  ROW(Log, 25, "log", "log", 1, kReals, kRisesFromZero, kNone, "The natural logarithm", \
      std::log(a), g / a, 0) \
  ROW(Log1p, 33, "log1p", "log1p", 1, kReals, kRisesFromZero, kNone, "log(1 + x), accurate near 0", \
      std::log1p(a), g / (a + 1), 0) \
  ROW(Log2, 35, "log2", "log2", 1, kReals, kRisesFromZero, kNone, "The logarithm to base 2", \
      std::log2(a), g * M_LOG2E / a, 0) \
  ROW(Log10, 45, "log10", "log10", 1, kReals, kRisesFromZero, kNone, "The logarithm to base 10", \
      std::log10(a), g * M_LOG10E / a, 0) \
  ROW(Sigmoid, 26, "sigmoid", "", 1, kReals, kRises, kNone, "1 / (1 + exp(-x))", \
      1 / (1 + std::exp(-a)), g * y * (1 - y), 0) \
  ROW(Tanh, 27, "tanh", "tanh", 1, kReals, kRises, kNone, "The hyperbolic tangent", \
      std::tanh(a), g * (1 - y * y), 0) \
  ROW(Softrelu, 28, "softrelu", "", 1, kReals, kRises, kNone, "", \
      a > 2 * kSoftreluLinear ? a : std::log1p(std::exp(a)), g * Of(F::kSigmoid, a), 0) \
  ROW(Softsign, 29, "softsign", "", 1, kReals, kNone, kNone, "x / (1 + abs(x))", \
      a / (1 + std::fabs(a)), g / Of(F::kSquare, Of(F::kAbs, a) + 1), 0) \
  /* y / a is the normal distribution's CDF, which is one half near 0. */ \
  ROW(Gelu, 30, "gelu", "", 1, kReals, kNone, kNone, "", \
      a * NormalCdf(a), \
      g * (Unless(1e-20 > Of(F::kAbs, a), y / a) + (1e-20 > Of(F::kAbs, a)) * 0.5 + \
           a * (Of(F::kExp, a * a * -0.5) * (M_2_SQRTPI * M_SQRT1_2 / 2))), 0) \
  ROW(Cbrt, 46, "cbrt", "cbrt", 1, kReals, kRises, kNone, "The cube root", \
      std::cbrt(a), g / (y * y * 3), 0) \
  ROW(Erf, 47, "erf", "", 1, kReals, kRises, kNone, "The error function", \
      std::erf(a), g * M_2_SQRTPI * Of(F::kExp, -(a * a)), 0) \
  ROW(Floor, 31, "floor", "floor", 1, kRounding, kRises, kNone, "The values rounded down", \
      std::floor(a), 0, 0) \
  ROW(Ceil, 32, "ceil", "ceil", 1, kRounding, kRises, kNone, "The values rounded up", std::ceil(a), 0, 0) \
  ROW(Trunc, 44, "trunc", "trunc", 1, kRounding, kRises, kNone, "The values rounded towards 0", \
      std::trunc(a), 0, 0) \
  ROW(Round, 42, "round", "", 1, kRounding, kRises, kNone, "The nearest integers, with halves outwards", \
      std::round(a), 0, 0) \
  ROW(Rint, 43, "rint", "", 1, kRounding, kRises, kNone, "The nearest integers, with halves down", \
      a - std::floor(a) <= std::ceil(a) - a ? std::floor(a) : std::ceil(a), 0, 0) \
  ROW(RoundToEven, 53, "round_to_even", "rint", 1, kRounding, kRises, kNone, "", std::rint(a), 0, 0)
// clang-format on

namespace mxpool {

enum class Function {
#define MXPOOL_ENUMERATOR(id, number, ...) k##id = (number),
  MXPOOL_FUNCTIONS(MXPOOL_ENUMERATOR)
#undef MXPOOL_ENUMERATOR
};

}  // namespace mxpool
