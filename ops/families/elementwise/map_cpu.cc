#include <utility>

#include "ops/families/elementwise/map_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/elementwise/map_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/elementwise/vector_math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// A scalar is spread over this many elements, so that one loop serves every kind of operand.
constexpr int64_t kRun = 512;

template <Function kFunction>
using Tag = std::integral_constant<Function, kFunction>;

// Vector forms, for the float functions that the compiler would leave as calls to libm.
HWY_INLINE Floats OnVector(Tag<Function::kExp> /*tag*/, Floats x) { return Exp(x); }
HWY_INLINE Floats OnVector(Tag<Function::kLog> /*tag*/, Floats x) { return Log(x); }
HWY_INLINE Floats OnVector(Tag<Function::kTanh> /*tag*/, Floats x) { return Tanh(x); }
HWY_INLINE Floats OnVector(Tag<Function::kSigmoid> /*tag*/, Floats x) {
  return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
}
HWY_INLINE Floats OnVector(Tag<Function::kSoftrelu> /*tag*/, Floats x) {
  return hn::IfThenElse(hn::Le(x, Splat(kSoftreluLinear)), hn::Log1p(kFloats, Exp(x)), x);
}

template <Function kFunction, typename = void>
constexpr bool kHasVectorForm = false;
template <Function kFunction>
constexpr bool kHasVectorForm<kFunction, decltype(void(OnVector(Tag<kFunction>{}, Floats{})))> =
    true;

template <Function kFunction>
struct VectorForm {
  HWY_INLINE Floats operator()(Floats x) const { return OnVector(Tag<kFunction>{}, x); }
};

// The compiler vectorises the plain loop for each target.
template <typename T, Function kFunction>
void MapRun(const T* a, const T* b, T* out, int64_t count) {
  if constexpr (std::is_same_v<T, float> && kHasVectorForm<kFunction>) {
    MapVectors(a, out, count, VectorForm<kFunction>{});
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = Apply(kFunction, a[i], b[i]);
  }
}

// pow(a, 2) at the speed of a * a. libm's pow errs by under 0.515 ulp (0.503 for floats), so the
// two can differ only where the exact square is almost halfway between two values. The product's
// rounding error identifies those few elements, and they are recomputed with pow.
template <typename T>
void SquareAsPow(const T* a, const T* twos, T* out, int64_t count) {
  int64_t i = 0;
  if constexpr (HWY_NATIVE_FMA && std::is_floating_point_v<T>) {
    const hn::ScalableTag<T> tag;
    constexpr int64_t kCount = hn::MaxLanes(tag);
    const auto margin = hn::Set(tag, sizeof(T) == 4 ? 1 + 0x1p-7 : 1 + 0x1p-5);
    // Doubtful lanes are noted without a branch, which would often be mispredicted.
    struct {
      int64_t first;
      uint64_t lanes;
    } doubts[kRun / kCount];
    int64_t num_doubts = 0;
    for (; i + kCount <= count; i += kCount) {
      const auto x = hn::LoadU(tag, a + i);
      const auto square = hn::Mul(x, x);
      const auto nudged = hn::MulAdd(hn::MulSub(x, x, square), margin, square);
      const auto in_range =
          hn::And(hn::Lt(square, hn::Set(tag, 0x1p100)),
                  hn::Or(hn::Gt(square, hn::Set(tag, 0x1p-100)), hn::Eq(x, hn::Zero(tag))));
      const auto in_doubt = hn::Not(hn::And(hn::Eq(nudged, square), in_range));
      hn::StoreU(hn::IfThenElse(in_doubt, x, square), tag, out + i);
      uint64_t lanes = 0;
      hn::StoreMaskBits(tag, in_doubt, reinterpret_cast<uint8_t*>(&lanes));
      doubts[num_doubts] = {i, lanes};
      num_doubts += lanes != 0 ? 1 : 0;
    }
    for (int64_t doubt = 0; doubt < num_doubts; ++doubt) {
      for (uint64_t lanes = doubts[doubt].lanes; lanes != 0; lanes &= lanes - 1) {
        const int64_t at = doubts[doubt].first + __builtin_ctzll(lanes);
        out[at] = Power(out[at], twos[at]);
      }
    }
  }
  for (; i < count; ++i) out[i] = Power(a[i], twos[i]);
}

template <typename T, size_t... kNumbers>
void MapRuns(const MapTask& task, int64_t begin, int64_t end,
             std::index_sequence<kNumbers...> /*all*/) {
  static constexpr void (*kRuns[])(const T*, const T*, T*,
                                   int64_t) = {MapRun<T, static_cast<Function>(kNumbers)>...};
  const T scalar = task.scalar.As<T>();
  const bool squares = task.function == Function::kPower && task.b == nullptr && scalar == 2;
  const auto run = squares ? SquareAsPow<T> : kRuns[static_cast<int>(task.function)];
  if (task.a == nullptr && task.b == nullptr && task.function == Function::kMaximum) {
    std::fill(reinterpret_cast<T*>(task.out) + begin, reinterpret_cast<T*>(task.out) + end, scalar);
    return;
  }
  T scalars[kRun];
  std::fill_n(scalars, std::min(kRun, end - begin), scalar);
  for (int64_t at = begin; at < end; at += kRun) {
    run(task.a != nullptr ? reinterpret_cast<const T*>(task.a) + at : scalars,
        task.b != nullptr ? reinterpret_cast<const T*>(task.b) + at : scalars,
        reinterpret_cast<T*>(task.out) + at, std::min(kRun, end - at));
  }
}

}  // namespace

void MapRange(const MapTask& task, int64_t begin, int64_t end) {
  VisitComputeType(task.dtype, [&](auto zero) {
    MapRuns<decltype(zero)>(task, begin, end,
                            std::make_index_sequence<std::size(kFunctionTable)>());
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
