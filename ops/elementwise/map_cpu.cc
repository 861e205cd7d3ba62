#include <utility>

#include "ops/elementwise/map_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/map_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/elementwise/vector_math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// A scalar is spread over this many elements, so that one loop serves every kind of operand.
constexpr int64_t kRun = 512;

template <Function kFunction>
struct VectorFunction {
  static constexpr bool kExists = kFunction >= Function::kExp && kFunction <= Function::kSoftrelu;

  HWY_INLINE Floats operator()(Floats x) const {
    if constexpr (kFunction == Function::kExp) return Exp(x);
    if constexpr (kFunction == Function::kLog) return Log(x);
    if constexpr (kFunction == Function::kTanh) return Tanh(x);
    if constexpr (kFunction == Function::kSigmoid) {
      return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
    }
    return hn::IfThenElse(hn::Le(x, Splat(kSoftreluLinear)), hn::Log1p(kFloats, Exp(x)), x);
  }
};

// The compiler vectorises the plain loop for each target.
template <typename T, Function kFunction>
void MapRun(const T* a, const T* b, T* out, int64_t count) {
  if constexpr (std::is_same_v<T, float> && VectorFunction<kFunction>::kExists) {
    MapVectors(a, out, count, VectorFunction<kFunction>{});
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = Apply(kFunction, a[i], b[i]);
  }
}

template <typename T, int... kNumbers>
void MapRuns(const MapTask& task, int64_t begin, int64_t end,
             std::integer_sequence<int, kNumbers...> /*all*/) {
  static constexpr void (*kRuns[])(const T*, const T*, T*,
                                   int64_t) = {MapRun<T, static_cast<Function>(kNumbers)>...};
  T scalars[kRun];
  std::fill_n(scalars, std::min(kRun, end - begin), task.scalar.As<T>());
  for (int64_t at = begin; at < end; at += kRun) {
    kRuns[static_cast<int>(task.function)](
        task.a != nullptr ? reinterpret_cast<const T*>(task.a) + at : scalars,
        task.b != nullptr ? reinterpret_cast<const T*>(task.b) + at : scalars,
        reinterpret_cast<T*>(task.out) + at, std::min(kRun, end - at));
  }
}

}  // namespace

void MapRange(const MapTask& task, int64_t begin, int64_t end) {
  VisitComputeType(task.dtype, [&](auto zero) {
    MapRuns<decltype(zero)>(task, begin, end, std::make_integer_sequence<int, kNumFunctions>());
  });
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(MapRange);

void MapOnCpu(const MapTask& task) {
  ParallelFor(task.count, kForEachGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(MapRange)(task, begin, end);
  });
}

}  // namespace mxpool
#endif
