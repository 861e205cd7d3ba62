#include "ops/families/topk/steps.h"

#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/topk/results_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {

Scratch StepsNeed(const Head& head, const Region& best, Survey& survey) {
  if (head.steps.empty()) return {};
  Scratch most;
  for (const HeadStep& step : head.steps) {
    if (const Expr* operand = step.row_operand()) most = most.Max(survey.ToRead(*operand, best));
  }
  return Scratch::Local(SizeOf(best) * sizeof(float)) +
         Scratch::Local(SizeOf(best) / best.back().count) + most;
}

// Runs each step's usual kernel on its usual device, so the bits match those of a plain read.
std::vector<int64_t> ApplySteps(const Head& head, const Region& best, const Taken& taken, int64_t k,
                                Workspace workspace) {
  if (head.steps.empty()) return {};
  Stream& stream = workspace.stream();
  const int64_t count = SizeOf(best);
  const int64_t columns = best.back().count;
  const int64_t rows = count / columns;
  auto* values = workspace.Take<float>(count);
  auto* flags = workspace.Take<uint8_t>(rows);
  auto* bytes = reinterpret_cast<std::byte*>(values);
  Order order = taken.order;
  ForEach(stream, count, ListValues{taken.entries, order, values});
  for (const HeadStep& step : head.steps) {
    Workspace room = workspace;
    const Expr* row_operand = step.row_operand();
    const std::byte* other = row_operand != nullptr ? Read(*row_operand, best, room) : nullptr;
    if (const auto* map = step.node->As<MapOp>()) {
      const bool is_second = map->scalar_first || step.scores == 1;
      RunMap(stream, {map->function, DType::kFloat32, is_second ? other : bytes,
                      is_second ? bytes : other, map->scalar, bytes, count});
    } else {
      Normalise(stream,
                {values, values, rows, columns, taken.sums, step.node->As<SoftmaxOp>()->logarithm});
    }
    order.ascending = order.ascending != step.reverses;
    const LoosenBound loosen{values,        reinterpret_cast<const float*>(other),
                             columns,       order,
                             step.is_exact, step.needs_positive};
    if (&step == &head.steps.back()) {
      ForEach(stream, rows, ReorderByResults{loosen, taken.entries, k, flags}, columns);
    } else if (!step.is_exact || other != nullptr) {
      ForEach(stream, rows, loosen);
    }
  }
  std::vector<uint8_t> on_host(rows);
  stream.Download(on_host.data(), flags, rows);
  std::vector<int64_t> doubtful;
  for (int64_t row = 0; row < rows; ++row) {
    if (on_host[row] != 0) doubtful.push_back(row);
  }
  return doubtful;
}

}  // namespace mxpool
