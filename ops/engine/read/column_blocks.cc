#include "ops/engine/read/column_blocks.h"

#include <utility>

#include "ops/engine/plan/planner.h"

namespace mxpool {
namespace {

constexpr int64_t kGranule = 4096;
// With this many rows, arithmetic outweighs reading the weight.
constexpr int64_t kEnoughRows = 16;

class ColumnBlocksExpr final : public Primitive<ColumnBlocksOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Region block = WithLast(region, survey.FirstBlock(region.back(), kGranule));
    return Scratch::Local(BytesOf(block)) + survey.ToEvaluate(input(), block);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Shape whole = ShapeOf(region);
    ForEachBlock(region.back().count, kGranule, workspace,
                 [&](int64_t first, int64_t count, Workspace room) {
                   EvaluateInto(input(), WithLast(region, region.back().Part(first, count)), out,
                                whole, WithLast(WholeRegion(whole), {first, 1, count}), room);
                 });
  }
};

}  // namespace

const Kind ColumnBlocksOp::kKind = Register<ColumnBlocksExpr>("column_blocks", kInputsOrigin);

ExprPtr InColumnBlocks(ExprPtr expr) {
  const Shape& shape = expr->shape();
  if (!expr->bulk().reuses_columns || expr->bulk().depth == Expr::kMaxDepth || shape.rank() < 2 ||
      shape.size() <= shape.back() || shape.back() <= kGranule) {
    return expr;
  }
  const int64_t rows = std::min(shape.size() / shape.back(), kEnoughRows);
  Survey survey(1);
  const Scratch needs =
      expr->Needs(Tiling(WholeRegion(shape), rows * shape.back())[0].region, survey);
  if (needs.FitsIn({Plan::kHostScratch, 0})) return expr;
  return MakeExpr<ColumnBlocksExpr>({expr->context(), shape, expr->dtype(), {expr}});
}

}  // namespace mxpool
