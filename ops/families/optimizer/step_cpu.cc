#include <algorithm>
#include <utility>

#include "ops/families/optimizer/step_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// Prefetches a row. Listed rows lie far apart, so the processor cannot predict the next.
void FetchRow(const StepTask& task, int64_t row, int states) {
  constexpr int64_t kMostBytes = 512;
  for (int target = 0; target <= states; ++target) {
    const auto bytes =
        static_cast<int64_t>(task.width * SizeOf(target == 0 ? task.dtype : task.state_dtype));
    const char* values = task.targets[target].Row<char>(row, bytes);
    for (int64_t at = 0; at < std::min(bytes, kMostBytes); at += 64)
      __builtin_prefetch(values + at, 1);
  }
}

}  // namespace

void StepOnCpu(const StepTask& given) {
  constexpr int64_t kAhead = 6;
  StepTask task = given;
  const bool is_listed = task.targets[0].slots != nullptr;
  const bool is_group = task.method == Method::kGroupAdaGrad;
  if (!is_listed && !is_group) task.width *= std::exchange(task.rows, 1);
  VisitStep(task, [&](const auto& step, const auto& squares) {
    if (is_group) ForEachOnCpu(task.rows, squares, task.width);
    ParallelFor(task.rows * task.width, kForEachGrain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / task.width; row * task.width < end; ++row) {
        if (is_listed && row + kAhead < task.rows) FetchRow(task, row + kAhead, step.kStates);
        step.Run(row, std::max<int64_t>(begin - row * task.width, 0),
                 std::min(end - row * task.width, task.width));
      }
    });
  });
}

}  // namespace mxpool
