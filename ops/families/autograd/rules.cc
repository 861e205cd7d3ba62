#include "ops/families/autograd/rules.h"

#include <unordered_map>

#include "ops/engine/expr/dag.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {
namespace {

std::unordered_map<const Kind*, GradientRule>& RulesByKind() {
  static auto* const rules = new std::unordered_map<const Kind*, GradientRule>;
  return *rules;
}

// Applies the rule to only those rows of the node that the gradient has.
Gradient InRows(const GradientRule& rule, const Expr& node, const ExprPtr& output, size_t input,
                const Gradient& g) {
  if (rule.apply == OfMove || node.Is<ReshapeOp>()) return g;
  const DenseArray rows = g.rows->On(node.context());
  std::vector<ExprPtr> inputs = node.inputs();
  for (ExprPtr& each : inputs) each = Take(kGradientOrigin, each, 0, rows);
  const ExprPtr part = Remake(node, g.values->shape(), std::move(inputs));
  return {rule.apply({*part, Take(kGradientOrigin, output, 0, rows), input, g.values}).values,
          *g.rows, g.is_sparse};
}

}  // namespace

GradientRule::GradientRule(const Kind& kind, Apply rule, bool is_by_rows)
    : apply(rule), keeps_rows(is_by_rows) {
  RulesByKind().emplace(&kind, *this);
}

Gradient OfMove(const Site& step) { return step.g; }

Gradient GradientOfInput(const Expr& node, const ExprPtr& output, size_t input, const Gradient& g) {
  const auto found = RulesByKind().find(&node.kind());
  if (found == RulesByKind().end())
    throw Unsupported(StrCat("its step '", node.kind().name(), "' has none"));
  const GradientRule* rule = &found->second;
  const Expr& x = node.input(input);
  if (g.rows && rule->keeps_rows && x.shape().rank() > 0 && x.shape()[0] == node.shape()[0])
    return Conformed(InRows(*rule, node, output, input, g), x);
  return Conformed(rule->apply({node, output, input, Dense(g, node)}), x);
}

ExprPtr AtPicks(const ExprPtr& g, const ExprPtr& ids, int64_t length) {
  const ExprPtr is_picked = Map(Function::kEqual, Iota(g->context(), length), ids);
  return Where(Cast(is_picked, g->dtype()), g).expr;
}

}  // namespace mxpool
