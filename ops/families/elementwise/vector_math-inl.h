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

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
using Floats = hn::Vec<hn::ScalableTag<float>>;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float SumOf(Floats lanes) { return hn::GetLane(hn::SumOfLanes(kFloats, lanes)); }

// Highway converts to an integer on the way, which must not see NaN or a huge value.
HWY_INLINE Floats ExpOfNonPositive(Floats x) {
  const Floats underflows = Splat(-105);
  const Floats tame = hn::IfThenElse(hn::Gt(x, underflows), x, underflows);
  return hn::IfThenElse(hn::Eq(x, x), hn::Exp(kFloats, tame), x);
}

HWY_INLINE Floats Exp(Floats x) {
  const Floats overflows = Splat(89);
  return ExpOfNonPositive(hn::IfThenElse(hn::Gt(x, overflows), overflows, x));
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
