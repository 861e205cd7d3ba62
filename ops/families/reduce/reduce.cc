#include "ops/families/reduce/reduce.h"

#include <algorithm>
#include <utility>

#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/chain.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/sweep/sweep.h"

namespace mxpool {
namespace {

bool Locates(Reduction reduction) { return reduction >= Reduction::kArgmax; }

// Not inlined, so that the formula is not on the stack while the leaves are read.
[[gnu::noinline]] void Run(Stream& stream, const Chain& chain, const Region& piece,
                           const ReduceTask& task) {
  const Formula values = chain.FormulaOf(piece);
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return ReduceOnGpu(stream, values, task);
  }
  ReduceOnCpu(values, task);
}

// Reads its input a block at a time, so a lookup under it never holds all of its rows. The
// elementwise steps under it are computed inside its kernel.
class ReduceExpr final : public Primitive<ReduceOp> {
 public:
  ReduceExpr(const NodeSpec& node, ReduceOp op)
      : Primitive(node, op, static_cast<double>(node.inputs[0]->shape()[op.axis])) {}

  Scratch Needs(const Region& wanted, Survey& survey) const override {
    const Region region = WithoutRepeats(wanted);
    const Axis block = survey.FirstBlock(Axis::Whole(length()), granule());
    return Scratch::Local(SizeOf(region) < SizeOf(wanted) ? BytesOf(region) : 0) +
           Scratch::Local(TotalsBytes(region)) + Scratch::Local(StateBytes(region, block.count)) +
           Chain::Needs(input(), Chain::Top::kRead, With(region, op().axis, block), survey);
  }

  void Write(const Region& wanted, std::byte* out, Workspace workspace) const override {
    const Region region = WithoutRepeats(wanted);
    const bool repeats = SizeOf(region) < SizeOf(wanted);
    std::byte* results = repeats ? workspace.Take(BytesOf(region)) : out;
    ReduceTask task{};
    task.reduction = op().reduction;
    task.inner = ShapeOf(region).SizeFrom(op().axis);
    task.outer = SizeOf(region) / task.inner;
    task.divisor = op().divisor;
    task.along_rows = shape().SizeFrom(op().axis) == 1;
    task.totals = workspace.Take(TotalsBytes(region));
    Chain chain(input(), Chain::Top::kRead, workspace.readers());
    ForEachBlock(length(), granule(), workspace, [&](int64_t first, int64_t count, Workspace room) {
      const Region piece = With(region, op().axis, {first, 1, count});
      chain.ReadLeaves(piece, room);
      task.first = first;
      task.count = count;
      task.partials = room.Take(StateBytes(region, count));
      task.out = first + count == length() ? results : nullptr;
      Run(room.stream(), chain, piece, task);
      ++task.piece;
    });
    if (repeats)
      Repeat(workspace.stream(), dtype(), results, ShapeOf(region), ShapeOf(wanted), out);
  }

 private:
  int64_t length() const { return input().shape()[op().axis]; }
  int64_t granule() const { return Sweep(input(), op().axis, kReduceBlock).granule(); }

  // A list can name the one index of an axis of length 1 several times.
  Region WithoutRepeats(const Region& region) const { return OnceOnUnitAxes(shape(), region); }

  size_t StateBytes(const Region& region, int64_t count) const {
    return SizeOf(region) * CeilDiv(count, kReduceBlock) * sizeof(int64_t) *
           (Locates(op().reduction) ? 2 : 1);
  }

  size_t TotalsBytes(const Region& region) const {
    return StateBytes(region, 1) * CarriedTotals(context(), length());
  }
};

// One axis at a time, from the last, whose elements lie closest together.
ExprPtr ReduceEach(Reduction reduction, ExprPtr values, Dims axes, bool averages) {
  std::sort(axes.begin(), axes.end(), std::greater());
  Shape result = values->shape();
  int64_t count = 1;
  for (const int64_t axis : axes) {
    count *= result[static_cast<int>(axis)];
    result = result.With(static_cast<int>(axis), 1);
  }
  const DType wide = ComputeType(values->dtype());
  if (count == 0) {
    if (reduction != Reduction::kSum) {
      throw InvalidArgument(StrCat("there is nothing to choose from in shape ", values->shape()));
    }
    return Constant(values->context(), result, wide, Number::Of(averages ? NAN : 0));
  }
  // Sums pass from one axis to the next as doubles, so that they neither round nor overflow there.
  const auto long_axes = std::count_if(axes.begin(), axes.end(), [&](int64_t axis) {
    return values->shape()[static_cast<int>(axis)] > 1;
  });
  const bool widens = reduction == Reduction::kSum && IsFloat(wide) && long_axes > 1;
  values = Cast(Cast(values, wide), widens ? DType::kFloat64 : wide);
  int64_t divisor = averages ? count : 1;
  int64_t left = count;
  for (const int64_t axis : axes) {
    left /= values->shape()[static_cast<int>(axis)];
    const ReduceOp op{reduction, static_cast<int>(axis), left == 1 ? std::exchange(divisor, 1) : 1};
    const DType dtype = Locates(reduction) ? DType::kInt64 : values->dtype();
    values = MakeExpr<ReduceExpr>(
        {values->context(), values->shape().With(op.axis, 1), dtype, {values}}, op);
  }
  return widens ? Cast(values, wide) : values;
}

}  // namespace

const Kind ReduceOp::kKind = Register<ReduceExpr>("reduce", "a reduction");

std::ostream& operator<<(std::ostream& out, Reduction reduction) {
  constexpr const char* kNames[] = {"sum", "max", "min", "argmax", "argmin"};
  return out << kNames[static_cast<int>(reduction)];
}

ExprPtr Reduce(Reduction reduction, ExprPtr input, const Dims& axes) {
  return ReduceEach(reduction, std::move(input), axes, false);
}

ExprPtr Mean(ExprPtr input, const Dims& axes) {
  return ReduceEach(Reduction::kSum, std::move(input), axes, true);
}

void RequireIndicesFit(DType dtype, int64_t length) {
  if (const int64_t largest = RowOf(dtype).exact_up_to; length - 1 > largest) {
    throw InvalidArgument(StrCat("the axis has ", length, " elements, but ", dtype,
                                 " holds indices only up to ", largest, "; pass dtype=\"int64\""));
  }
}

}  // namespace mxpool
