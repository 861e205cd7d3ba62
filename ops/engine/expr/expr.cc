#include "ops/engine/expr/expr.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace mxpool {
namespace {

using Files = decltype(Bulk::files);

// Both lists must be sorted.
Files Union(const Files& a, const Files& b) {
  if (a == nullptr || *a == *b) return b;
  auto both = std::make_shared<std::vector<const MappedFile*>>();
  std::set_union(a->begin(), a->end(), b->begin(), b->end(), std::back_inserter(*both));
  return both;
}

}  // namespace

Expr::Expr(const Kind& kind, NodeSpec node, double reads) : kind_(kind), node_(std::move(node)) {
  if (node_.origin == nullptr)
    node_.origin = kind.origin() != nullptr ? kind.origin() : input().origin();
  if (!inputs().empty()) bulk_.work = 0;
  if (!inputs().empty() && kind.origin() != nullptr) bulk_.own_arithmetic = std::max(reads, 1.0);
  bulk_.arithmetic = bulk_.own_arithmetic;
  bulk_.widest = bytes();
  for (const ExprPtr& input : inputs()) {
    const Bulk& below = input->bulk_;
    bulk_.depth = std::max(bulk_.depth, below.depth + 1);
    bulk_.nodes += below.nodes * std::min(reads, 1.0);
    bulk_.work += below.work * reads;
    bulk_.arithmetic += below.arithmetic * reads;
    bulk_.held_bytes += below.held_bytes;
    bulk_.largest_held = std::max(bulk_.largest_held, below.largest_held);
    bulk_.widest = std::max(bulk_.widest, below.widest);
    bulk_.external |= below.external;
    bulk_.abstract |= below.abstract;
    bulk_.reuses_columns |= below.reuses_columns;
    bulk_.whole_lines = std::max(bulk_.whole_lines, below.whole_lines);
    if (below.files != nullptr) bulk_.files = Union(bulk_.files, below.files);
  }
  if (bulk_.depth > kMaxDepth) {
    throw InvalidArgument(
        StrCat("a lazy result can be at most ", kMaxDepth,
               " operators deep; materialize() a slice of it, and go on from that"));
  }
}

void Expr::CheckFiles() const {
  if (bulk_.files == nullptr) return;
  for (const MappedFile* file : *bulk_.files) file->CheckUnchanged();
}

ExprPtr Expr::WithInputs(std::vector<ExprPtr> replacements) const {
  CHECK_EQ(replacements.size(), inputs().size());
  for (size_t i = 0; i < replacements.size(); ++i) {
    const Expr& other = *replacements[i];
    CHECK(other.context().SameDevice(input(i).context()) && other.shape() == input(i).shape() &&
          other.dtype() == input(i).dtype())
        << kind_.name() << ", input " << i;
  }
  if (replacements == inputs()) return shared_from_this();
  return kind_.Load({context(), shape(), dtype(), std::move(replacements), origin()},
                    SettingsAsNumbers());
}

}  // namespace mxpool
