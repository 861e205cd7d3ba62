#include <utility>

#include "ops/families/elementwise/formula_cpu.h"
#include "ops/families/elementwise/table.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/elementwise/map_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/elementwise/vector_forms-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// The compiler vectorises the plain loop for each target.
template <typename T, Function kFunction>
void MapRun(const std::byte* first, const std::byte* second, std::byte* results, int64_t count) {
  const auto* a = reinterpret_cast<const T*>(first);
  [[maybe_unused]] const auto* b = reinterpret_cast<const T*>(second);
  auto* out = reinterpret_cast<T*>(results);
  if constexpr (VectorFormOf<T>(kFunction) == VectorForm::kWhole) {
    MapVectors(a, out, count, WholeForm<kFunction>{});
  } else if constexpr (VectorFormOf<T>(kFunction) != VectorForm::kNone) {
    MapPartially<T, kFunction>(a, b, out, count);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = Apply(kFunction, a[i], b[i]);
  }
}

template <typename T, size_t... kNumbers>
StepKernel MapRunOf(Function function, std::index_sequence<kNumbers...> /*all*/) {
  static constexpr StepKernel kRuns[] = {MapRun<T, static_cast<Function>(kNumbers)>...};
  return kRuns[static_cast<int>(function)];
}

}  // namespace

StepKernel FindMap(Function function, DType dtype) {
  return VisitComputeType(dtype, [&](auto zero) {
    return MapRunOf<decltype(zero)>(function,
                                    std::make_index_sequence<std::size(kFunctionTable)>());
  });
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(FindMap);

StepKernel MapKernel(Function function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindMap)(function, dtype);
}

}  // namespace mxpool
#endif
