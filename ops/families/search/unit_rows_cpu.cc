#include "ops/families/search/unit_rows.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/search/unit_rows_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/topk/lines_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// Floats get the bits that the search's kernel gives its items.
template <typename T>
HWY_INLINE void ScaleRow(const T* values, int64_t depth, float* out) {
  double squares = SumOfSquares(depth, values);
  const double rescue = std::is_same_v<T, double> ? UnitRowsTask::Rescue(squares) : 1;
  if (rescue == 1) return ScaleLine(values, depth, ScaleToUnit(squares), out);
  squares = 0;
  for (int64_t k = 0; k < depth; ++k) squares += (values[k] * rescue) * (values[k] * rescue);
  for (int64_t k = 0; k < depth; ++k)
    out[k] = static_cast<float>(values[k] * rescue * ScaleToUnit(squares));
}

}  // namespace

void ScaleRows(const UnitRowsTask& task, int64_t begin, int64_t end) {
  for (int64_t at = begin * task.depth; at < end * task.depth; at += task.depth) {
    if (task.dtype == DType::kFloat32) {
      ScaleRow(reinterpret_cast<const float*>(task.values) + at, task.depth, task.out + at);
    } else {
      ScaleRow(reinterpret_cast<const double*>(task.values) + at, task.depth, task.out + at);
    }
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(ScaleRows);

void UnitRowsOnCpu(const UnitRowsTask& task) {
  ParallelFor(task.rows, kForEachGrain / (task.depth + 16) + 1, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(ScaleRows)(task, begin, end);
  });
}

}  // namespace mxpool
#endif
