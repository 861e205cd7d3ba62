#include "ops/families/elementwise/convert.h"
#include "ops/families/elementwise/formula_cpu.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/elementwise/cast_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// On other targets Highway's float16 conversions truncate, or do not handle infinity.
constexpr bool kHasF16c = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

// The compiler vectorises the plain loop for each target, except between float16 and float32.
template <typename From, typename To>
void CastValues(const From* HWY_RESTRICT in, To* HWY_RESTRICT out, int64_t count) {
  int64_t i = 0;
  [[maybe_unused]] const hn::ScalableTag<float> floats;
  [[maybe_unused]] const hn::Rebind<hwy::float16_t, decltype(floats)> halves;
  [[maybe_unused]] const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  if constexpr (kHasF16c && std::is_same_v<From, Half> && std::is_same_v<To, float>) {
    for (; i + lanes <= count; i += lanes) {
      const auto* bits = reinterpret_cast<const hwy::float16_t*>(in + i);
      hn::StoreU(hn::PromoteTo(floats, hn::LoadU(halves, bits)), floats, out + i);
    }
  } else if constexpr (kHasF16c && std::is_same_v<From, float> && std::is_same_v<To, Half>) {
    for (; i + lanes <= count; i += lanes) {
      auto* bits = reinterpret_cast<hwy::float16_t*>(out + i);
      hn::StoreU(hn::DemoteTo(halves, hn::LoadU(floats, in + i)), halves, bits);
    }
  }
  for (; i < count; ++i) out[i] = Convert<To>(in[i]);
}

template <typename From, typename To>
void CastRun(const std::byte* in, const std::byte* /*b*/, std::byte* out, int64_t count) {
  CastValues(reinterpret_cast<const From*>(in), reinterpret_cast<To*>(out), count);
}

}  // namespace

StepKernel FindCast(DType from, DType to) {
  return VisitDType(from, [&](auto a) {
    return VisitDType(to, [](auto b) -> StepKernel { return CastRun<decltype(a), decltype(b)>; });
  });
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(FindCast);

StepKernel CastKernel(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(FindCast)(from, to); }

}  // namespace mxpool
#endif
