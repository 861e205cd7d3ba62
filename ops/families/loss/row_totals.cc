#include "ops/families/loss/row_totals.h"

#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"
#include "ops/families/loss/loss_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr size_t kWeightInput = 3;

class RowTotalsExpr final : public Primitive<RowTotalsOp> {
 public:
  RowTotalsExpr(const NodeSpec& node, RowTotalsOp op)
      : Primitive(node, op, 2 * static_cast<double>(node.inputs[kWeightInput]->shape()[0])) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Axis& rows = region[0];
    const Axis block = Axis::Whole(context().is_gpu() ? std::min(classes(), kClassBlock)
                                                      : survey.Block(classes(), kClassBlock));
    const int64_t partials = rows.count * CeilDiv(block.count, kClassBlock);
    Scratch needs = survey.ToRead(input(0), {rows, Axis::Whole(depth())}) +
                    survey.ToRead(input(1), {rows}) + survey.ToRead(input(2), {rows}) +
                    survey.ToRead(input(kWeightInput), {block, Axis::Whole(depth())}) +
                    Scratch::Local(rows.count * shape()[1] * sizeof(double)) +
                    Scratch::Local(partials * sizeof(BlockFacts)) +
                    Scratch::Local(partials * depth() * sizeof(float));
    if (has_bias()) needs += survey.ToRead(input(kWeightInput + 1), {block});
    if (!context().is_gpu()) return needs;
    return needs + Scratch::Local(rows.count * block.count * sizeof(float)) +
           Scratch::Local(EndsBytes(rows.count, block.count));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const auto floats = [](const std::byte* values) {
      return reinterpret_cast<const float*>(values);
    };
    const Axis& rows = region[0];
    RowSweep sweep{};
    sweep.layer.rows = rows.count;
    sweep.layer.depth = depth();
    sweep.layer.data = floats(Read(input(0), {rows, Axis::Whole(depth())}, workspace));
    sweep.layer.labels = reinterpret_cast<const int32_t*>(Read(input(1), {rows}, workspace));
    sweep.label_scores = floats(Read(input(2), {rows}, workspace));
    auto* totals = workspace.Take<double>(rows.count * shape()[1]);
    if (context().is_gpu()) workspace.set_block_multiplier(1);
    ForEachBlock(
        classes(), kClassBlock, workspace, [&](int64_t first, int64_t count, Workspace room) {
          const int64_t partials = rows.count * CeilDiv(count, kClassBlock);
          sweep.first_class = first;
          sweep.layer.classes = count;
          sweep.layer.weight =
              floats(Read(input(kWeightInput), {{first, 1, count}, Axis::Whole(depth())}, room));
          if (has_bias())
            sweep.layer.bias = floats(Read(input(kWeightInput + 1), {{first, 1, count}}, room));
          sweep.facts = room.Take<BlockFacts>(partials);
          sweep.weights = room.Take<float>(partials * depth());
          Run({sweep, totals}, room);
        });
    Gather(workspace.stream(), dtype(), reinterpret_cast<std::byte*>(totals),
           {rows.count, shape()[1]}, {Axis::Whole(rows.count), region[1]}, out);
  }

 private:
  int64_t classes() const { return input(kWeightInput).shape()[0]; }
  int64_t depth() const { return input(0).shape()[1]; }
  bool has_bias() const { return inputs().size() > kWeightInput + 1; }
  size_t EndsBytes(int64_t rows, int64_t count) const {
    return rows * depth() * CeilDiv(count, kChainLength) * sizeof(float);
  }

  void Run(const FoldWeights& fold, Workspace room) const {
    const LayerPart& layer = fold.sweep.layer;
    if constexpr (kWithCuda) {
      if (context().is_gpu()) {
        auto* scores = room.Take<float>(layer.rows * layer.classes);
        SweepRowsOnGpu(room.stream(), fold.sweep, scores,
                       room.Take(EndsBytes(layer.rows, layer.classes)));
        ForEachOnGpu(room.stream(), layer.rows * depth(), fold);
        return ForEachOnGpu(room.stream(), layer.rows, FoldFacts{fold});
      }
    }
    SweepRowsOnCpu(fold.sweep);
    const auto fold_row = [&](int64_t row) {
      fold.Fold(row, 0, layer.depth);
      FoldFacts{fold}(row);
    };
    ForEachOnCpu(layer.rows, fold_row, fold.blocks() * layer.depth);
  }
};

}  // namespace

const Kind RowTotalsOp::kKind = Register<RowTotalsExpr>("row_totals", "linear_cross_entropy");

ExprPtr RowTotals(std::vector<ExprPtr> inputs) {
  const Shape& data = inputs[0]->shape();
  return MakeExpr<RowTotalsExpr>(
      {inputs[0]->context(), {data[0], data[1] + kRowTotals}, DType::kFloat64, std::move(inputs)});
}

}  // namespace mxpool
