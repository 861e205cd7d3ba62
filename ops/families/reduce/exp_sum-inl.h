// One block's share of a softmax. The fused top-k uses it too, and so gets the same bits.
// Included once for each vector target.
#if defined(MXPOOL_EXP_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_EXP_SUM_INL_H_
#undef MXPOOL_EXP_SUM_INL_H_
#else
#define MXPOOL_EXP_SUM_INL_H_
#endif

#include "ops/families/elementwise/vector_math-inl.h"
#include "ops/families/reduce/softmax_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// A minimax fit of 2^x from -0.5 to 0.5, from the highest power down.
constexpr float kExp2Fit[] = {0.0013264727F, 0.009671513F, 0.055507336F, 0.24022242F, 0.693147F, 1};

// sum + exp(x) for x <= 0, in fewer steps than Exp, since they add to a fused
// top-k. The terms that matter are good to 2e-7, exp(0) is 1, and none is below 1e-38.
HWY_INLINE Floats AddExp(Floats sum, Floats x) {
  // Adding this rounds to an integer, and leaves that in the low bits with the exponent's bias.
  const Floats rounder = Splat(0x1.8p23F + 127);
  const Floats log2_e = Splat(static_cast<float>(M_LOG2E));
  const Floats lowest = Splat(-87);
  x = hn::IfThenElse(hn::Lt(x, lowest), lowest, x);
  const Floats rounded = hn::MulAdd(x, log2_e, rounder);
  const Floats fraction = hn::MulAdd(x, log2_e, hn::Sub(rounder, rounded));
  Floats power = Splat(kExp2Fit[0]);
  MXPOOL_UNROLL for (int i = 1; i < 6; ++i) power = hn::MulAdd(power, fraction, Splat(kExp2Fit[i]));
  const hn::RebindToUnsigned<hn::ScalableTag<float>> bits;
  return hn::MulAdd(power, hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, rounded))),
                    sum);
}

// Folds `count` values into two interleaved chains of vectors.
template <typename Step>
HWY_INLINE void InTwoChains(const float* values, int64_t count, Floats& even, Floats& odd,
                            const Step& step) {
  int64_t i = 0;
  MXPOOL_UNROLL for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = step(even, hn::LoadU(kFloats, values + i));
    odd = step(odd, hn::LoadU(kFloats, values + i + kLanes));
  }
  for (; i < count; i += kLanes) even = step(even, LoadPadded(values + i, count - i, -INFINITY));
}

struct Larger {
  HWY_INLINE Floats operator()(Floats a, Floats b) const { return hn::Max(a, b); }
};

struct AddShiftedExp {
  HWY_INLINE Floats operator()(Floats sum, Floats x) const {
    return AddExp(sum, hn::Sub(x, Splat(shift)));
  }
  float shift;
};

// Like AddShiftedExp, but skips the largest value.
struct AddLesserExp {
  HWY_INLINE Floats operator()(Floats sum, Floats x) const {
    const Floats shifted = hn::Sub(x, Splat(shift));
    const auto counts = hn::And(hn::Lt(shifted, Splat(0)), hn::Gt(shifted, Splat(-87)));
    return hn::IfThenElse(counts, AddExp(sum, shifted), sum);
  }
  float shift;
};

// Applies a temperature, and rounds as the elementwise map would.
struct Temper {
  HWY_INLINE Floats operator()(Floats x) const {
    return by.divides ? hn::Div(x, Splat(by.scalar)) : hn::Mul(x, Splat(by.scalar));
  }
  Temperature by;
};

// The result may miss a NaN, but the NaN always reaches the sum.
HWY_INLINE float Largest(const float* values, int64_t count) {
  Floats even = Splat(-INFINITY);
  Floats odd = even;
  InTwoChains(values, count, even, odd, Larger{});
  return hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(even, odd)));
}

template <typename Step>
HWY_INLINE float SumOver(const float* values, int64_t count, const Step& step) {
  Floats even = Splat(0);
  Floats odd = even;
  InTwoChains(values, count, even, odd, step);
  return SumOf(hn::Add(even, odd));
}

HWY_INLINE ExpSum SumExps(const float* values, int64_t count, float largest) {
  const float rest = SumOver(values, count, AddShiftedExp{ShiftFor(largest)}) - 1;
  // If rest is under 0.5, subtracting the 1 lost too many digits. No value ties with the largest
  // then, so sum again without it.
  return {largest, rest < 0.5F ? SumOver(values, count, AddLesserExp{ShiftFor(largest)}) : rest};
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
