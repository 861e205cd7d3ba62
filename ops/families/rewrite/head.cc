#include "ops/families/rewrite/head.h"

#include <algorithm>
#include <optional>

#include "ops/families/elementwise/map.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/view.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/slice.h"

namespace mxpool {
namespace {

bool IsConstantInRows(const Expr& expr) {
  return expr.Is<BroadcastOp>() && expr.input().shape().back() == 1;
}

// As a squared distance is, before its root is taken.
bool IsClampedAtZero(const Expr& expr) {
  return UnaryFunctionOf(expr) == Function::kMaximum && expr.As<MapOp>()->scalar.real >= 0;
}

std::optional<HeadStep> MapStep(const Expr& expr) {
  const auto* map = expr.As<MapOp>();
  if (map == nullptr || expr.dtype() != DType::kFloat32) return std::nullopt;
  const FunctionRow& function = RowOf(map->function);
  HeadStep step{&expr};
  Trend trend = TrendOf(expr);
  if (expr.inputs().size() == 2) {
    step.scores = IsConstantInRows(expr.input(1)) ? 0 : 1;
    if (!IsConstantInRows(expr.input(1 - step.scores))) return std::nullopt;
    trend = step.scores == 0 ? function.in_first : function.in_second;
  }
  if (trend == Trend::kNone) return std::nullopt;
  step.reverses = trend == Trend::kFalls;
  step.is_exact = HasIntegerKernel(function.domain);
  step.needs_positive = trend == Trend::kBySign || trend == Trend::kRisesIfPositive;
  step.may_give_nan = trend == Trend::kRisesFromZero && !IsClampedAtZero(expr.input());
  return step;
}

// Matches a temperature, which the CPU's fused kernel applies before it sums.
std::optional<HeadStep> ScalingOfProduct(const Expr& expr) {
  const std::optional<Function> function = UnaryFunctionOf(expr);
  const bool scales = function == Function::kMultiply || function == Function::kDivide;
  if (!scales || expr.context().is_gpu() || !FusedProduct::Suits(expr.input())) return std::nullopt;
  return MapStep(expr);
}

bool IsWindowOfSoftmax(const Expr& expr) {
  const auto* slice = expr.As<SliceOp>();
  return slice != nullptr && expr.input().Is<SoftmaxOp>() &&
         slice->ranges.back().is_consecutive() && !View::Of(expr)->chooses_rows();
}

}  // namespace

const Expr* HeadStep::row_operand() const {
  return node->Is<MapOp>() && node->inputs().size() == 2 ? &node->input(1 - scores) : nullptr;
}

Head Head::Plain(const Expr& scores) { return {&scores, Axis::Whole(scores.shape().back()), {}}; }

Head Head::Of(const Expr& scores) {
  Head head = Plain(scores);
  const auto descend = [&](const std::optional<HeadStep>& step) {
    if (!step) return false;
    head.steps.insert(head.steps.begin(), *step);
    head.source = &step->node->input(step->scores);
    return true;
  };
  while (descend(MapStep(*head.source))) {
  }
  if (IsWindowOfSoftmax(*head.source)) {
    head.window.start = head.source->As<SliceOp>()->ranges.back().start;
    head.source = &head.source->input();
  }
  if (!head.source->Is<SoftmaxOp>()) return head;
  descend(HeadStep{head.source});
  descend(ScalingOfProduct(*head.source));
  return head;
}

const Expr* Head::softmax() const {
  const auto found = std::find_if(steps.begin(), steps.end(),
                                  [](const HeadStep& step) { return step.node->Is<SoftmaxOp>(); });
  return found != steps.end() ? found->node : nullptr;
}

bool Head::may_give_nan() const {
  return std::any_of(steps.begin(), steps.end(),
                     [](const HeadStep& step) { return step.may_give_nan; });
}

bool Head::reverses() const {
  const auto reverses = [](const HeadStep& step) { return step.reverses; };
  return std::count_if(steps.begin(), steps.end(), reverses) % 2 != 0;
}

}  // namespace mxpool
