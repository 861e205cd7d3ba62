// Lengths and distances of lines of floats. They are summed as doubles, in an order that does not
// depend on the processor. Included once for each vector target.
#if defined(MXPOOL_LINES_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_LINES_CPU_INL_H_
#undef MXPOOL_LINES_CPU_INL_H_
#else
#define MXPOOL_LINES_CPU_INL_H_
#endif

#include <cfloat>
#include <cmath>

#include "ops/families/linear/product_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

constexpr hn::ScalableTag<double> kDoubles;
using Doubles = VectorOf<double>;
constexpr int kDoubleLanes = kLanesOf<double>;

HWY_INLINE Doubles LoadDoubles(const double* values) { return hn::LoadU(kDoubles, values); }
HWY_INLINE Doubles LoadDoubles(const float* values) {
  return hn::PromoteTo(kDoubles, hn::LoadU(hn::Rebind<float, decltype(kDoubles)>(), values));
}

// The sum of the squares of a - b, or of a alone if B is void. Whole runs of 16 values go to 16
// sums, which are then added in halves. The values that are left follow in order.
template <typename A, typename B = void>
HWY_INLINE double SumOfSquares(int64_t depth, const A* a, [[maybe_unused]] const B* b = nullptr) {
  constexpr int kRun = 16;
  constexpr int kParts = kRun / kDoubleLanes;
  double sum = 0;
  int64_t k = 0;
  if (depth >= kRun) {
    Doubles sums[kParts];
    MXPOOL_UNROLL for (Doubles& part : sums) part = hn::Zero(kDoubles);
    for (; k + kRun <= depth; k += kRun) {
      MXPOOL_UNROLL for (int i = 0; i < kParts; ++i) {
        Doubles gaps = LoadDoubles(a + k + i * kDoubleLanes);
        if constexpr (!std::is_void_v<B>)
          gaps = hn::Sub(gaps, LoadDoubles(b + k + i * kDoubleLanes));
        sums[i] = hn::Add(sums[i], hn::Mul(gaps, gaps));
      }
    }
    MXPOOL_UNROLL for (int half = kParts / 2; half > 0; half /= 2) {
      MXPOOL_UNROLL for (int i = 0; i < half; ++i) sums[i] = hn::Add(sums[i], sums[i + half]);
    }
    alignas(64) double lanes[kDoubleLanes];
    hn::Store(sums[0], kDoubles, lanes);
    MXPOOL_UNROLL for (int half = kDoubleLanes / 2; half > 0; half /= 2) {
      MXPOOL_UNROLL for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
    }
    sum = lanes[0];
  }
  for (; k < depth; ++k) {
    double gap = a[k];
    if constexpr (!std::is_void_v<B>) gap -= b[k];
    sum += gap * gap;
  }
  return sum;
}

// What brings a line with this sum of squares to length 1. Zeros stay zeros.
HWY_INLINE double ScaleToUnit(double squares) { return 1 / std::sqrt(std::max(squares, DBL_MIN)); }

// `out` may be `values`.
template <typename T>
HWY_INLINE void ScaleLine(const T* values, int64_t depth, double scale, float* out) {
  const hn::Rebind<float, decltype(kDoubles)> d;
  int64_t k = 0;
  for (; k + kDoubleLanes <= depth; k += kDoubleLanes) {
    const Doubles scaled = hn::Mul(LoadDoubles(values + k), hn::Set(kDoubles, scale));
    hn::StoreU(hn::DemoteTo(d, scaled), d, out + k);
  }
  for (; k < depth; ++k) out[k] = static_cast<float>(values[k] * scale);
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
