// Vector forms of the functions that the compiler would leave as calls to libm.
// Included once for each vector target.
#if defined(MXPOOL_VECTOR_FORMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_VECTOR_FORMS_INL_H_
#undef MXPOOL_VECTOR_FORMS_INL_H_
#else
#define MXPOOL_VECTOR_FORMS_INL_H_
#endif

#include <limits>

#include "ops/families/elementwise/table.h"
#include "ops/families/elementwise/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

enum class VectorForm {
  kNone,
  kWhole,             // for all floats
  kPartial,           // gives NaN outside its range, where the table's kernel takes over
  kPartialInDoubles,  // for floats whose exact results, such as log2(8), must stay exact
};

template <typename T>
constexpr VectorForm VectorFormOf(Function function) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  if (std::is_integral_v<T>) return VectorForm::kNone;
  switch (function) {
    case Function::kExp:
    case Function::kLog:
    case Function::kTanh:
    case Function::kSigmoid: return kIsFloat ? VectorForm::kWhole : VectorForm::kPartial;
    case Function::kSoftrelu:
    case Function::kErf:
    case Function::kGelu: return kIsFloat ? VectorForm::kWhole : VectorForm::kNone;
    case Function::kExpm1:
    case Function::kElu:
    case Function::kLog1p: return VectorForm::kPartial;
    case Function::kLog2:
    case Function::kLog10:
    case Function::kPower: return kIsFloat ? VectorForm::kPartialInDoubles : VectorForm::kNone;
    default: return VectorForm::kNone;
  }
}

template <size_t kTerms>
HWY_INLINE Floats Polynomial(const float (&fit)[kTerms], Floats x) {
  Floats sum = Splat(fit[0]);
  MXPOOL_UNROLL for (size_t i = 1; i < kTerms; ++i) sum = hn::MulAdd(sum, x, Splat(fit[i]));
  return sum;
}

HWY_INLINE Floats Erf(Floats x) {
  // Minimax fits of erf(x) / x - 1 in x^2 up to 1, and of log(erfc(x)) in x - 1 from there to 4.
  constexpr float kNear[] = {7.85381e-05F,    -8.01018e-04F,   5.1883264e-03F, -2.6853811e-02F,
                             1.12835854e-01F, -3.7612626e-01F, 1.2837917e-01F};
  constexpr float kFar[] = {1.5453417e-04F,  -1.7152602e-03F, 9.751994e-03F, -4.142624e-02F,
                            -8.4313494e-01F, -2.6389656F,     -1.8496056F};
  const Floats near = hn::MulAdd(Polynomial(kNear, hn::Mul(x, x)), x, x);
  const Floats beyond = hn::Sub(hn::Min(hn::Abs(x), Splat(4)), Splat(1));
  const Floats far = hn::Sub(Splat(1), Exp(Polynomial(kFar, beyond)));
  return hn::IfThenElse(hn::Ge(hn::Abs(x), Splat(1)), hn::CopySignToAbs(far, x), near);
}

// The tail beyond s is exp(-s^2 / 2) t P(t), where t = 1 / (1 + 11s / 32) and P is a minimax fit.
// 1 + erf would cancel there.
HWY_INLINE Floats NormalCdf(Floats x) {
  constexpr float kFit[] = {-0.027367972F, 0.14181714F, -0.26776037F, 0.18668874F, -0.036590386F,
                            0.11159083F,   0.11699011F, 0.13751057F,  0.13712135F};
  const Floats s = hn::Min(hn::Abs(x), Splat(15));
  const Floats t = hn::Div(Splat(1), hn::MulAdd(s, Splat(0.34375F), Splat(1)));
  // The exponential would magnify the rounding of s^2. The square of s's upper half is exact.
  const hn::RebindToUnsigned<hn::ScalableTag<float>> bits;
  const Floats upper = hn::And(s, hn::BitCast(kFloats, hn::Set(bits, 0xFFFFF000U)));
  const Floats square = hn::Mul(s, s);
  const Floats lost =
      hn::MulAdd(hn::Sub(s, upper), hn::Add(s, upper), hn::MulSub(upper, upper, square));
  const Floats ratio = hn::Mul(Polynomial(kFit, t), t);
  const Floats tail = hn::Mul(Exp(hn::Mul(square, Splat(-0.5F))),
                              hn::MulAdd(ratio, hn::Mul(lost, Splat(-0.5F)), ratio));
  return hn::IfThenElse(hn::Gt(x, Splat(0)), hn::Sub(Splat(1), tail), tail);
}

template <Function kFunction>
struct WholeForm {
  HWY_INLINE Floats operator()(Floats x) const {
    if constexpr (kFunction == Function::kExp) {
      return Exp(x);
    } else if constexpr (kFunction == Function::kLog) {
      return Log(x);
    } else if constexpr (kFunction == Function::kTanh) {
      return Tanh(x);
    } else if constexpr (kFunction == Function::kSigmoid) {
      return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
    } else if constexpr (kFunction == Function::kSoftrelu) {
      return hn::IfThenElse(hn::Le(x, Splat(kSoftreluLinear)), hn::Log1p(kFloats, Exp(x)), x);
    } else if constexpr (kFunction == Function::kErf) {
      return Erf(x);
    } else {
      static_assert(kFunction == Function::kGelu);
      return hn::Mul(x, NormalCdf(x));
    }
  }
};

// For floats that are held as doubles, in which a square is exact.
template <typename D, typename V>
HWY_INLINE V PowerOfFloats(D tag, V a, V b) {
  constexpr double kLargestLog = 88;
  const V nan = hn::Set(tag, NAN);
  const V cube = hn::Mul(hn::Mul(a, a), a);
  const auto cubes = hn::And(hn::Eq(b, hn::Set(tag, 3)), hn::Lt(hn::Abs(a), hn::Set(tag, 0x1p42)));
  if (hn::AllTrue(tag, cubes)) return cube;
  const auto is_whole = [](V x) HWY_ATTR { return hn::Eq(hn::Floor(x), x); };
  const V size = hn::Abs(a);
  const V log = hn::Mul(b, hn::Log(tag, size));
  const auto in_range =
      hn::And(hn::Lt(hn::Abs(log), hn::Set(tag, kLargestLog)),
              hn::And(hn::Gt(size, hn::Zero(tag)), hn::Lt(size, hn::Set(tag, INFINITY))));
  V power = hn::IfThenElse(in_range, hn::Exp(tag, hn::IfThenElseZero(in_range, log)), nan);
  power = hn::IfThenElse(hn::And(hn::Eq(a, hn::Zero(tag)), hn::Gt(b, hn::Zero(tag))), hn::Zero(tag),
                         power);
  const auto is_odd = hn::AndNot(is_whole(hn::Mul(b, hn::Set(tag, 0.5))), is_whole(b));
  power = hn::IfThenElse(is_odd, hn::CopySign(power, a), power);
  power = hn::IfThenElse(hn::AndNot(is_whole(b), hn::Lt(a, hn::Zero(tag))), nan, power);
  power = hn::IfThenElse(hn::And(in_range, hn::Eq(b, hn::Set(tag, 2))), hn::Mul(a, a), power);
  return hn::IfThenElse(cubes, cube, power);
}

template <Function kFunction, typename D, typename V>
HWY_INLINE V PartialForm(D tag, V a, V b) {
  using T = hn::TFromD<D>;
  using F = Function;
  const V zero = hn::Zero(tag);
  const V one = hn::Set(tag, 1);
  const V nan = hn::Set(tag, NAN);
  if constexpr (kFunction == F::kPower) {
    return PowerOfFloats(tag, a, b);
  } else if constexpr (kFunction == F::kLog || kFunction == F::kLog2 || kFunction == F::kLog10 ||
                       kFunction == F::kLog1p) {
    constexpr T kBase = kFunction == F::kLog2 ? M_LOG2E : (kFunction == F::kLog10 ? M_LOG10E : 1);
    const auto in_range = hn::And(hn::Gt(a, kFunction == F::kLog1p ? hn::Neg(one) : zero),
                                  hn::Lt(a, hn::Set(tag, std::numeric_limits<T>::infinity())));
    const V x = hn::IfThenElse(in_range, a, one);
    const V log = kFunction == F::kLog1p ? hn::Log1p(tag, x) : hn::Log(tag, x);
    return hn::IfThenElse(in_range, hn::Mul(log, hn::Set(tag, kBase)), nan);
  } else {
    const auto in_range = hn::Lt(hn::Abs(a), hn::Set(tag, sizeof(T) == 4 ? 87 : 350));
    const V x = hn::IfThenElseZero(in_range, a);
    V y;
    if constexpr (kFunction == F::kExp) {
      y = hn::Exp(tag, x);
    } else if constexpr (kFunction == F::kSigmoid) {
      y = hn::Div(one, hn::Add(one, hn::Exp(tag, hn::Neg(x))));
    } else if constexpr (kFunction == F::kTanh) {
      y = hn::Tanh(tag, x);
    } else {
      static_assert(kFunction == F::kExpm1 || kFunction == F::kElu);
      y = hn::CopySign(hn::Expm1(tag, x), x);
      if constexpr (kFunction == F::kElu) y = hn::IfThenElse(hn::Gt(x, zero), x, hn::Mul(b, y));
    }
    return hn::IfThenElse(in_range, y, nan);
  }
}

// `out` may be an operand.
template <typename T, Function kFunction>
void MapPartially(const T* a, const T* b, T* out, int64_t count) {
  constexpr bool kWidens = VectorFormOf<T>(kFunction) == VectorForm::kPartialInDoubles;
  const hn::ScalableTag<std::conditional_t<kWidens, double, T>> wide;
  const hn::Rebind<T, decltype(wide)> tag;
  constexpr int64_t kCount = hn::MaxLanes(tag);
  for (int64_t first = 0; first < count; first += kCount) {
    const int64_t own = std::min(kCount, count - first);
    T lanes[kCount];
    const auto load = [&](const T* values) HWY_ATTR {
      if (own == kCount) return hn::LoadU(tag, values + first);
      for (int64_t i = 0; i < kCount; ++i) lanes[i] = values[first + std::min(i, own - 1)];
      return hn::LoadU(tag, lanes);
    };
    auto results = load(a);
    if constexpr (kWidens) {
      results = hn::DemoteTo(tag, PartialForm<kFunction>(wide, hn::PromoteTo(wide, results),
                                                         hn::PromoteTo(wide, load(b))));
    } else {
      results = PartialForm<kFunction>(tag, results, load(b));
    }
    if (own == kCount && hn::AllTrue(tag, hn::Eq(results, results))) {
      hn::StoreU(results, tag, out + first);
      continue;
    }
    hn::StoreU(results, tag, lanes);
    for (int64_t i = 0; i < own; ++i)
      out[first + i] = IsNan(lanes[i]) ? Apply(kFunction, a[first + i], b[first + i]) : lanes[i];
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
