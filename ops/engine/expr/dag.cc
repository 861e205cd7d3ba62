#include "ops/engine/expr/dag.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "storage/base/text.h"

namespace mxpool {
namespace {

void Collect(const ExprPtr& expr, std::unordered_set<const Expr*>& seen,
             std::vector<ExprPtr>& order) {
  if (!seen.insert(expr.get()).second) return;
  for (const ExprPtr& input : expr->inputs()) Collect(input, seen, order);
  order.push_back(expr);
}

}  // namespace

std::vector<ExprPtr> InputsFirst(const ExprPtr& root) {
  std::unordered_set<const Expr*> seen;
  std::vector<ExprPtr> order;
  Collect(root, seen, order);
  return order;
}

ExprPtr Substitute(const ExprPtr& root, Replacements& replacements) {
  if (const auto found = replacements.find(root.get()); found != replacements.end())
    return found->second;
  std::vector<ExprPtr> inputs = root->inputs();
  for (ExprPtr& input : inputs) input = Substitute(input, replacements);
  return replacements[root.get()] = root->WithInputs(std::move(inputs));
}

bool SameNode(const Expr& a, const Expr& b) {
  return &a.kind() == &b.kind() && a.context() == b.context() && a.shape() == b.shape() &&
         a.dtype() == b.dtype() && a.inputs().size() == b.inputs().size() &&
         a.SettingsAsNumbers() == b.SettingsAsNumbers();
}

std::string FormatDag(const ExprPtr& root) {
  std::unordered_map<const Expr*, std::string> labels;
  std::string text;
  for (const ExprPtr& expr : InputsFirst(root)) {
    std::vector<std::string> arguments;
    for (const ExprPtr& input : expr->inputs()) arguments.push_back(labels.at(input.get()));
    for (std::string& setting : expr->SettingsAsText()) arguments.push_back(std::move(setting));
    const std::string label = StrCat('%', labels.size());
    text += StrCat(label, " = ", expr->kind().name(), '(', Join(arguments), "): ", expr->dtype(),
                   ' ', expr->shape(), " on ", expr->context(), '\n');
    labels.emplace(expr.get(), label);
  }
  return text;
}

}  // namespace mxpool
