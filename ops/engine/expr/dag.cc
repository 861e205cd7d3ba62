#include "ops/engine/expr/dag.h"

#include <set>
#include <string_view>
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

size_t Mix(size_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 32);
}

using Pairs = std::set<std::pair<const Expr*, const Expr*>>;

// A pair that was seen before was equal, or the walk would have ended there.
bool Equal(const Expr& a, const Expr& b, Pairs& seen) {
  if (&a == &b || !seen.emplace(&a, &b).second) return true;
  if (!SameNode(a, b)) return false;
  for (size_t i = 0; i < a.inputs().size(); ++i) {
    if (!Equal(a.input(i), b.input(i), seen)) return false;
  }
  return true;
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

size_t NodeHash(const Expr& expr) {
  size_t hash = std::hash<std::string_view>()(expr.kind().name());
  hash = Mix(hash, static_cast<uint64_t>(expr.dtype()));
  for (const int64_t dim : expr.shape()) hash = Mix(hash, dim);
  for (const int64_t number : expr.SettingsAsNumbers()) hash = Mix(hash, number);
  return hash;
}

bool StructurallyEqual(const Expr& a, const Expr& b) {
  Pairs seen;
  return Equal(a, b, seen);
}

size_t StructuralHash(const ExprPtr& root) {
  std::unordered_map<const Expr*, size_t> hashes;
  for (const ExprPtr& expr : InputsFirst(root)) {
    size_t hash = NodeHash(*expr);
    for (const ExprPtr& input : expr->inputs()) hash = Mix(hash, hashes.at(input.get()));
    hashes.emplace(expr.get(), hash);
  }
  return hashes.at(root.get());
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
