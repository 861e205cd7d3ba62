// Highway's float functions, made right for infinities, NaN and the ends of their ranges.
// Included once for each vector target.
#if defined(MXPOOL_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_VECTOR_MATH_INL_H_
#undef MXPOOL_VECTOR_MATH_INL_H_
#else
#define MXPOOL_VECTOR_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "storage/base/api.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
using Floats = hn::Vec<hn::ScalableTag<float>>;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float SumOf(Floats lanes) { return hn::GetLane(hn::SumOfLanes(kFloats, lanes)); }

// Within an ulp or so, in half the steps of Highway's. NaN passes through the polynomial.
HWY_INLINE Floats Exp(Floats x) {
  x = hn::IfThenElse(hn::Gt(x, Splat(89)), Splat(89), x);
  x = hn::IfThenElse(hn::Lt(x, Splat(-105)), Splat(-105), x);
  // Adding this rounds to an integer, and leaves that in the low bits with twice the exponent's
  // bias.
  const Floats rounder = Splat(0x1.8p23F + 254);
  const Floats rounded = hn::MulAdd(x, Splat(static_cast<float>(M_LOG2E)), rounder);
  const Floats whole = hn::Sub(rounded, rounder);
  // log(2) in two parts, of which the first gives an exact product.
  const Floats rest =
      hn::NegMulAdd(whole, Splat(-0.00021219444F), hn::NegMulAdd(whole, Splat(0.693359375F), x));
  // A minimax fit of (exp(r) - 1 - r) / r^2.
  constexpr float kFit[] = {0.0013814467F, 0.008368781F, 0.041668393F, 0.1666652F, 0.49999994F};
  Floats fit = Splat(kFit[0]);
  MXPOOL_UNROLL for (int i = 1; i < 5; ++i) fit = hn::MulAdd(fit, rest, Splat(kFit[i]));
  const Floats power = hn::Add(hn::MulAdd(fit, hn::Mul(rest, rest), rest), Splat(1));
  // The power of two comes in halves, since it may be too large or too small for one float.
  const hn::RebindToUnsigned<hn::ScalableTag<float>> bits;
  const auto both = hn::BitCast(bits, rounded);
  const auto half = hn::ShiftRight<1>(both);
  const auto as_float = [](decltype(half) exponent)
                            HWY_ATTR { return hn::BitCast(kFloats, hn::ShiftLeft<23>(exponent)); };
  return hn::Mul(hn::Mul(power, as_float(half)), as_float(hn::Sub(both, half)));
}

HWY_INLINE Floats Log(Floats x) {
  const Floats zero = Splat(0);
  const Floats odd = hn::IfThenElse(hn::Eq(x, zero), Splat(-INFINITY),
                                    hn::IfThenElse(hn::Lt(x, zero), Splat(NAN), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::Lt(x, Splat(INFINITY))), hn::Log(kFloats, x),
                        odd);
}

HWY_INLINE Floats Tanh(Floats x) {
  const Floats saturated =
      hn::IfThenElse(hn::Lt(hn::Abs(x), Splat(10)), x, hn::CopySign(Splat(10), x));
  return hn::IfThenElse(hn::Eq(x, x), hn::Tanh(kFloats, saturated), x);
}

// Pads the last values to a whole vector, so that they get the same bits as values elsewhere.
HWY_INLINE Floats LoadPadded(const float* values, int64_t count, float padding) {
  if (count >= kLanes) return hn::LoadU(kFloats, values);
  float padded[kLanes];
  for (int i = 0; i < kLanes; ++i) padded[i] = i < count ? values[i] : padding;
  return hn::LoadU(kFloats, padded);
}

template <typename Map>
HWY_INLINE void MapVectors(const float* in, float* out, int64_t count, const Map& map) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(map(hn::LoadU(kFloats, in + i)), kFloats, out + i);
  if (i == count) return;
  float last[kLanes];
  hn::StoreU(map(LoadPadded(in + i, count - i, 0)), kFloats, last);
  std::copy_n(last, count - i, out + i);
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
