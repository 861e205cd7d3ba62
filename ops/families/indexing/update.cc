#include "ops/families/indexing/update.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ops/engine/expr/dag.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {
namespace {

bool Overlap(const DenseArray& a, const DenseArray& b) {
  return a.buffer() == b.buffer() && a.data() < b.data() + b.bytes() &&
         b.data() < a.data() + a.bytes();
}

// Whether the n-th element of the output depends only on the n-th of each input.
bool IsElementwise(const Expr& expr) {
  return expr.Is<MapOp>() || expr.Is<CastOp>() || expr.Is<ReshapeOp>();
}

// A formula has finished with an element's operands when it writes its result.
bool CanOverwriteOperand(const Expr& expr) { return expr.Is<MapOp>() || expr.Is<CastOp>(); }

// Rewrites an expression so that it reads each element of the target only to compute that same
// element.
class Aligner {
 public:
  Aligner(const ExprPtr& root, const DenseArray& target) : target_(target) {
    for (const ExprPtr& node : InputsFirst(root)) {
      const DenseArray* stored = StoredArray(*node);
      bool reads = stored != nullptr && Overlap(*stored, target);
      for (const ExprPtr& input : node->inputs()) reads = reads || readers_.count(input.get()) > 0;
      if (reads) readers_.insert(node.get());
    }
  }

  ExprPtr Aligned(const ExprPtr& expr) {
    if (readers_.count(expr.get()) == 0 || IsTarget(*expr)) return expr;
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    return done_[expr.get()] = Rewritten(expr);
  }

 private:
  bool IsTarget(const Expr& expr) const {
    return expr.AllInPlace() == target_.data() && expr.bytes() == target_.bytes();
  }

  ExprPtr Rewritten(const ExprPtr& expr) {
    if (expr->Is<BroadcastOp>()) return expr->WithInputs({Copied(expr->inputs()[0])});
    if (!IsElementwise(*expr)) return Copied(expr);
    std::vector<ExprPtr> inputs;
    for (const ExprPtr& input : expr->inputs()) inputs.push_back(Aligned(input));
    return expr->WithInputs(std::move(inputs));
  }

  static ExprPtr Copied(const ExprPtr& expr) {
    return Stored(Materialize(expr, expr->context(), "an update that reads other elements"));
  }

  const DenseArray& target_;
  std::unordered_set<const Expr*> readers_;
  std::unordered_map<const Expr*, ExprPtr> done_;
};

}  // namespace

void UpdateInPlace(const ExprPtr& values, const DenseArray& target) {
  const ExprPtr aligned = Aligner(values, target).Aligned(values);
  if (aligned->AllInPlace() == target.data()) return;
  const bool is_direct = CanOverwriteOperand(*aligned);
  const Plan plan(*aligned, Plan::kLargestTile, [&](const Region& tile, Survey& survey) {
    return is_direct ? survey.ToEvaluate(*aligned, tile) : survey.ToRead(*aligned, tile);
  });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    std::byte* out = target.data() + tile.offset * SizeOf(target.dtype());
    if (is_direct) return Evaluate(*aligned, tile.region, out, workspace);
    const Shape packed{tile.size};
    Gather(workspace.stream(), target.dtype(), Read(*aligned, tile.region, workspace), packed,
           WholeRegion(packed), out);
  });
  FinishExternalReads(*aligned, ComputeStream(target.context()));
}

}  // namespace mxpool
