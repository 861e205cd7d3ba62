#include "ops/families/explain/explain.h"

#include <algorithm>
#include <vector>

#include "ops/engine/expr/dag.h"
#include "ops/engine/read/read_report.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/topk/extreme.h"
#include "ops/families/topk/row_sorter.h"
#include "storage/base/text.h"

namespace mxpool {
namespace {

// Only this many heads of concatenated batches are shown, since they are nearly always alike.
constexpr size_t kMostHeads = 3;

std::string NameOf(const HeadStep& step) {
  if (const auto* map = step.node->As<MapOp>()) return StrCat(map->function);
  return step.node->As<SoftmaxOp>()->logarithm ? "log_softmax" : "softmax";
}

std::string FormatRoute(const ExprPtr& scores, const Route& route) {
  const std::vector<ExprPtr> nodes = InputsFirst(scores);
  const Head& head = route.head;
  const auto label = std::find(nodes.begin(), nodes.end(), head.source->shared_from_this());
  std::string text = StrCat(route.fuses ? "one fused sweep of %" : "one sweep over tiles of %",
                            label - nodes.begin(), " (", head.source->kind().name(), ')');
  if (head.softmax() != nullptr) text += ", with the softmax's sums";
  if (head.steps.empty()) return text;
  std::vector<std::string> names(head.steps.size());
  std::transform(head.steps.begin(), head.steps.end(), names.begin(), NameOf);
  return StrCat(text, "; then ", Join(names), " of the best ", route.taken);
}

std::string FormatHead(const ExprPtr& scores, int64_t k) {
  const Route tiles{Head::Plain(*scores), 1, false};
  const auto reducing = [&](Reduction reduction) {
    return FormatRoute(scores,
                       ReducesBySearch(reduction, *scores) ? Route::Choose(*scores, 1) : tiles);
  };
  const Route best = Route::Choose(*scores, k);
  return StrCat("topk(k=", k,
                "): ", RowSorter::Beats(best, k) ? "a sort of each row" : FormatRoute(scores, best),
                "\nargmax and argmin: ", reducing(Reduction::kArgmax),
                "\nmax and min: ", reducing(Reduction::kMax),
                "\nrank: ", FormatRoute(scores, tiles), '\n');
}

}  // namespace

std::string Explain(const ExprPtr& expr, int64_t k) {
  if (k < 1) throw InvalidArgument(StrCat("explain: k must be positive, not ", k));
  std::string text = FormatDag(expr);
  if (expr->shape().rank() == 0 || expr->shape().size() == 0) return text;
  text += FormatRead(expr);
  const std::vector<ExprPtr> heads = HeadsOf(Cast(expr, ComputeType(expr->dtype())));
  for (size_t i = 0; i < std::min(heads.size(), kMostHeads); ++i) {
    text += heads.size() > 1 ? StrCat("\nPart ", i + 1, " of ", heads.size(), ". ") : "\n";
    text += heads[i] == expr ? "Along the last axis:\n"
                             : "Along the last axis, rewritten:\n" + FormatDag(heads[i]);
    text += FormatHead(heads[i], std::min(k, expr->shape().back()));
  }
  return text;
}

}  // namespace mxpool
