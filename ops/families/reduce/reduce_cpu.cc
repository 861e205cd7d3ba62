#include "ops/families/reduce/reduce_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/reduce/reduce_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

constexpr int kWidth = 16;

// The compiler vectorises the shared functor for each target.
template <typename Body>
HWY_NOINLINE void RunRange(const Body body, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) body(i);
}

}  // namespace

void ReduceAll(const ReduceTask& task) {
  VisitReduction<kWidth>(task, [&](const auto& reduce, const auto& fold) {
    const int64_t steps =
        std::min(task.count, kReduceBlock) * std::min<int64_t>(task.inner, kWidth);
    ParallelFor(reduce.count(), kForEachGrain / steps,
                [&](int64_t begin, int64_t end) { RunRange(reduce, begin, end); });
    ForEachOnCpu(task.outer * task.inner, fold, task.blocks());
  });
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(ReduceAll);

void ReduceOnCpu(const ReduceTask& task) { HWY_DYNAMIC_DISPATCH(ReduceAll)(task); }

}  // namespace mxpool
#endif
