#include "ops/families/foreign/foreign.h"

#include <utility>

#include "ops/engine/plan/by_lines.h"
#include "ops/families/sweep/sweep.h"

namespace mxpool {
namespace {

constexpr int64_t kColumnGranule = 1024;

ForeignRunner& Runner() {
  static auto* const runner = new ForeignRunner;  // it may hold an interpreter's objects
  return *runner;
}

DenseArray Lent(const Expr& expr, const Region& region, const std::byte* values) {
  return DenseArray::Borrow(expr.context(), ShapeOf(region), expr.dtype(),
                            const_cast<std::byte*>(values), std::make_shared<int>(), false);
}

class ForeignExpr final : public ByLines<ForeignOp> {
 public:
  ForeignExpr(const NodeSpec& node, ForeignOp op) : ByLines(node, op, op.whole_axes) {
    if (!Runner()) throw Unsupported("this array needs the kernel of a library that is not loaded");
    for (const ExprPtr& each : inputs()) CHECK_EQ(each->shape().rank(), shape().rank());
  }

 private:
  // The kernel takes its own memory for a tile, so tiles stay small even if all lies in place.
  Scratch NeedsOfLines(const Region& lines, Survey& survey) const override {
    Scratch held;
    Scratch most;
    for (const ExprPtr& each : inputs()) {
      const Region part = PartOf(*each, lines);
      held += Scratch::Local(each->BytesOf(part));
      most = most.Max(held + survey.ToEvaluate(*each, part));
    }
    return most.Max(held + Scratch::Local(BytesOf(lines)));
  }

  void WriteLines(const Region& lines, std::byte* out, Workspace workspace) const override {
    std::vector<DenseArray> tiles;
    for (const ExprPtr& each : inputs()) {
      const Region part = PartOf(*each, lines);
      tiles.push_back(Lent(*each, part, Read(*each, part, workspace)));
    }
    tiles.push_back(Lent(*this, lines, out));
    workspace.stream().Synchronize();
    Runner()(op().kernel, tiles);
  }

  Region PartOf(const Expr& operand, Region region) const {
    for (int axis = 0; axis < region.size(); ++axis) {
      const int64_t length = operand.shape()[axis];
      if (IsWhole(axis) || length != shape()[axis]) region[axis] = Axis::Whole(length);
    }
    return region;
  }
};

}  // namespace

const Kind ForeignOp::kKind = Register<ForeignExpr>("foreign", "another library's operator");

void SetForeignRunner(ForeignRunner runner) { Runner() = std::move(runner); }

ExprPtr Foreign(const NodeSpec& node, ForeignOp op) { return MakeExpr<ForeignExpr>(node, op); }

// Tiles of many rows and a block of columns, since a product reads its weight for each tile.
void VisitTiles(const ExprPtr& expr, const TileVisitor& visit) {
  const Shape& shape = expr->shape();
  const int last = shape.CheckAxis(-1);
  if (shape.size() == 0) return;
  const Sweep sweep(*expr, last, kColumnGranule);
  const Plan plan(expr->context(), shape.With(last, 1), Plan::kHostScratch,
                  [&](const Region& rows, Survey& survey) { return sweep.Needs(rows, survey); });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    sweep.Run(tile.region, workspace, [&](const Piece& piece, Workspace room) {
      const Region region = WithLast(tile.region, {piece.first, 1, piece.count});
      room.stream().Synchronize();
      visit(region, Lent(*expr, region, piece.values));
    });
  });
}

}  // namespace mxpool
