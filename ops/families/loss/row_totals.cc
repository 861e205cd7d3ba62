#include "ops/families/loss/row_totals.h"

#include "ops/engine/plan/by_lines.h"
#include "ops/families/loss/layer_reader.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr size_t kWeightInput = 3;

class RowTotalsExpr final : public ByLines<RowTotalsOp> {
 public:
  // Its work is one or two multiply-adds for each row and each value of the weight.
  RowTotalsExpr(const NodeSpec& node, RowTotalsOp op)
      : ByLines(node, op, 1 << 1,
                (op.sums_weights ? 2 : 1) *
                    static_cast<double>(node.inputs[kWeightInput]->shape().size()) /
                    static_cast<double>(node.shape[1])) {}

 private:
  Scratch NeedsOfLines(const Region& lines, Survey& survey) const override {
    const Axis& rows = lines[0];
    const Axis part = Axis::Whole(takes_one_block() ? std::min(classes(), BlockLength())
                                                    : survey.Block(classes(), BlockLength()));
    const int64_t blocks = CeilDiv(part.count, BlockLength());
    Scratch needs = LayerLines(input(0), rows).Needs(survey) + survey.ToRead(input(1), {rows}) +
                    survey.ToRead(input(2), {rows}) +
                    LayerLines(input(kWeightInput), part).Needs(survey) +
                    Scratch::Local(blocks * rows.count * sizeof(BlockFacts)) +
                    Scratch::Local(blocks * rows.count * sizeof(FoldFactors));
    if (op().sums_weights) needs += Scratch::Local(blocks * rows.count * depth() * sizeof(float));
    if (has_bias()) needs += survey.ToRead(input(kWeightInput + 1), {part});
    if constexpr (kWithCuda) {
      if (context().is_gpu())
        return needs + SweepScratchOnGpu(input(0).dtype(), rows.count, part.count, depth());
    }
    return needs + NeedsOfThreads(blocks * CeilDiv(rows.count, kOwnLines), depth(), survey);
  }

  void WriteLines(const Region& lines, std::byte* out, Workspace workspace) const override {
    const Axis& rows = lines[0];
    RowSweep sweep{};
    LayerPart& layer = sweep.layer;
    layer.dtype = input(0).dtype();
    layer.data = LayerLines(input(0), rows).Read(workspace);
    layer.rows = rows.count;
    layer.depth = depth();
    layer.labels = ReadAs<int32_t>(input(1), {rows}, workspace);
    layer.cap = Softcap::Of(op().softcap.real);
    sweep.mode = static_cast<RowMode>(op().mode);
    sweep.block_length = BlockLength();
    sweep.label_scores = ReadAs<float>(input(2), {rows}, workspace);
    sweep.totals = reinterpret_cast<double*>(out);
    if (takes_one_block()) workspace.set_block_multiplier(1);
    ForEachBlock(classes(), BlockLength(), workspace,
                 [&](int64_t first, int64_t count, Workspace room) {
                   sweep.first_class = first;
                   layer.classes = count;
                   layer.weight = LayerLines(input(kWeightInput), {first, 1, count}).Read(room);
                   if (has_bias())
                     layer.bias = ReadAs<float>(input(kWeightInput + 1), {{first, 1, count}}, room);
                   const int64_t partials = sweep.blocks() * rows.count;
                   sweep.facts = room.Take<BlockFacts>(partials);
                   sweep.factors = room.Take<FoldFactors>(partials);
                   if (op().sums_weights) sweep.weights = room.Take<float>(partials * depth());
                   Run(sweep, room);
                   ForEach(room.stream(), rows.count, FoldFacts{sweep}, sweep.blocks());
                   if (!op().sums_weights) return;
                   const int64_t run = context().is_gpu() ? 1 : depth();
                   ForEach(room.stream(), rows.count * depth() / run, FoldWeights{sweep, run},
                           sweep.blocks() * run);
                 });
  }

  int64_t classes() const { return input(kWeightInput).shape()[0]; }
  int64_t depth() const { return input(0).shape()[1]; }
  bool has_bias() const { return inputs().size() > kWeightInput + 1; }
  bool takes_one_block() const {
    return context().is_gpu() && !IsFusedOnGpu(input(0).dtype(), depth());
  }

  // It depends on shapes alone, as the bits then do. A fused kernel takes blocks that are few
  // enough for one launch, and enough to fill a GPU.
  int64_t BlockLength() const {
    constexpr int64_t kBlocksInLaunch = 128;
    if (!context().is_gpu() || takes_one_block()) return kClassBlock;
    return std::min(RoundUp(CeilDiv(classes(), kBlocksInLaunch), kClassBlock), kLongestPass);
  }

  static void Run(const RowSweep& sweep, Workspace room) {
    if constexpr (kWithCuda) {
      if (room.stream().on_gpu()) return SweepRowsOnGpu(sweep, room);
    }
    SweepRowsOnCpu(sweep, room);
  }
};

}  // namespace

const Kind RowTotalsOp::kKind = Register<RowTotalsExpr>("row_totals", "linear_cross_entropy");

ExprPtr RowTotals(std::vector<ExprPtr> inputs, RowMode mode, bool sums_weights, double softcap) {
  const Shape& data = inputs[0]->shape();
  const Shape shape{data[0], kRowTotals + (sums_weights ? data[1] : 0)};
  return MakeExpr<RowTotalsExpr>({inputs[0]->context(), shape, DType::kFloat64, std::move(inputs)},
                                 {static_cast<int>(mode), sums_weights, Number::Of(softcap)});
}

}  // namespace mxpool
