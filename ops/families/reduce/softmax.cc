#include "ops/families/reduce/softmax.h"

#include <algorithm>

#include "ops/engine/plan/planner.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/transpose.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

class RowSumsExpr final : public Primitive<RowSumsOp> {
 public:
  RowSumsExpr(const NodeSpec& node, RowSumsOp op)
      : Primitive(node, op, static_cast<double>(node.inputs[0]->shape().back())) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    return RowSums::Needs(context(), SizeOf(region), sweep_.length(), sweep_.Block(survey)) +
           sweep_.Needs(region, survey);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    RowSums sums(SizeOf(region), sweep_.length(), sweep_.Block(workspace),
                 reinterpret_cast<ExpSum*>(out), workspace);
    sweep_.Run(region, workspace, sums);
  }

 private:
  Sweep sweep_{input(), shape().rank() - 1, kSoftmaxBlock};
};

class NormaliseExpr final : public Primitive<NormaliseOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Scratch sums = axis() < shape().rank() ? survey.ToReread(input(1), InSums(region))
                                                 : survey.ToRead(input(1), region);
    return survey.ToEvaluate(input(0), region).Max(sums);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const std::byte* stored = input(0).InPlace(region);
    if (stored == nullptr) Evaluate(input(0), region, out, workspace);
    NormaliseTask task{reinterpret_cast<const float*>(stored != nullptr ? stored : out),
                       reinterpret_cast<float*>(out),
                       SizeOf(region),
                       1,
                       reinterpret_cast<const ExpSum*>(Read(input(1), InSums(region), workspace)),
                       op().logarithm};
    if (axis() < shape().rank()) {
      task.columns = region[axis()].count;
      task.inner = ShapeOf(region).SizeFrom(axis() + 1);
      task.rows /= task.columns * task.inner;
    }
    Normalise(workspace.stream(), task);
  }

 private:
  int axis() const {
    const int64_t* own = shape().begin();
    return static_cast<int>(std::mismatch(own, shape().end(), input(1).shape().begin()).first -
                            own);
  }
  Region InSums(const Region& region) const {
    return axis() < shape().rank() ? With(region, axis(), Axis::Whole(1)) : region;
  }
};

class SoftmaxExpr final : public Primitive<SoftmaxOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Scratch scores = survey.ToEvaluate(input(0), region);
    const Region rows = WithLast(region, Axis::Whole(1));
    if (!HasWholeRows(region)) return scores.Max(survey.ToReread(input(1), rows));
    if (HasShortRows()) return scores;
    return scores.Max(Scratch::Local(input(1).BytesOf(rows)) +
                      RowSums::Needs(context(), SizeOf(rows), length(), length()));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const std::byte* stored = input(0).InPlace(region);
    if (stored == nullptr) Evaluate(input(0), region, out, workspace);
    const Region rows = WithLast(region, Axis::Whole(1));
    NormaliseTask task{reinterpret_cast<const float*>(stored != nullptr ? stored : out),
                       reinterpret_cast<float*>(out),
                       SizeOf(rows),
                       region.back().count,
                       nullptr,
                       op().logarithm};
    if (!HasWholeRows(region)) {
      task.sums = reinterpret_cast<const ExpSum*>(Read(input(1), rows, workspace));
    } else if (!HasShortRows()) {  // the rows are at hand, and need not be computed a second time
      auto* totals = workspace.Take<ExpSum>(task.rows);
      RowSums sums(task.rows, length(), length(), totals, workspace);
      sums({Axis::Whole(length()), 0, length(), stored != nullptr ? stored : out, nullptr},
           workspace);
      task.sums = totals;
    }
    Normalise(workspace.stream(), task);
  }

  // A softmax along another axis of a stored array transposes it only to find the sums.
  ExprPtr Transposed(const Dims& order) const override {
    if (context().is_gpu() || !input(0).Is<TransposeOp>()) return nullptr;
    const ExprPtr scores = Transpose(inputs()[0], order);
    // With fewer neighbours than this after the axis, most lanes of a vector would be idle.
    constexpr int64_t kFewestNeighbours = 8;
    const auto axis = std::find(order.begin(), order.end(), order.size() - 1) - order.begin();
    if (scores->AllInPlace() == nullptr ||
        scores->shape().SizeFrom(static_cast<int>(axis) + 1) < kFewestNeighbours) {
      return nullptr;
    }
    return Normalised(scores, Transpose(inputs()[1], order), op().logarithm);
  }

 private:
  int64_t length() const { return shape().back(); }
  bool HasWholeRows(const Region& region) const { return region.back().Covers(length()); }
  bool HasShortRows() const { return context().is_gpu() && length() <= kLongestShortRow; }
};

void SumExps(Stream& stream, const ExpSumTask& task) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return SumExpsOnGpu(stream, task);
  }
  SumExpsOnCpu(task);
}

ExprPtr SoftmaxOfDoubles(const ExprPtr& input, int axis, bool logarithm) {
  const ExprPtr shifted = Map(Function::kSubtract, input, Reduce(Reduction::kMax, input, {axis}));
  const ExprPtr exps = Map(Function::kExp, shifted);
  const ExprPtr sums = Reduce(Reduction::kSum, exps, {axis});
  return logarithm ? Map(Function::kSubtract, shifted, Map(Function::kLog, sums))
                   : Map(Function::kDivide, exps, sums);
}

}  // namespace

const Kind RowSumsOp::kKind = Register<RowSumsExpr>("softmax_sums", "softmax");
const Kind SoftmaxOp::kKind = Register<SoftmaxExpr>("softmax", "softmax");
const Kind NormaliseOp::kKind = Register<NormaliseExpr>("normalise", "softmax");

ExprPtr Softmax(const ExprPtr& input, int axis, bool logarithm) {
  if (input->shape().size() == 0) return input;
  if (input->dtype() == DType::kFloat64) return SoftmaxOfDoubles(input, axis, logarithm);
  const int last = input->shape().rank() - 1;
  const ExprPtr scores = MoveAxis(Cast(input, DType::kFloat32), axis, last);
  const ExprPtr softmax = SoftmaxWith(scores, SumsOfRows(scores), logarithm);
  return Cast(MoveAxis(softmax, last, axis), input->dtype());
}

ExprPtr SoftmaxWith(const ExprPtr& scores, const ExprPtr& sums, bool logarithm) {
  return MakeExpr<SoftmaxExpr>(
      {scores->context(), scores->shape(), DType::kFloat32, {scores, sums}}, {logarithm});
}

ExprPtr SumsOfRows(const ExprPtr& scores) {
  const Shape shape = scores->shape().With(scores->shape().rank() - 1, 1);
  return MakeExpr<RowSumsExpr>({scores->context(), shape, DType::kInt64, {scores}});
}

ExprPtr Normalised(const ExprPtr& scores, const ExprPtr& sums, bool logarithm) {
  return MakeExpr<NormaliseExpr>(
      {scores->context(), scores->shape(), DType::kFloat32, {scores, sums}}, {logarithm});
}

Scratch RowSums::Needs(Context context, int64_t rows, int64_t length, int64_t columns) {
  return Scratch::Local(rows * CarriedTotals(context, length) * sizeof(RunningExpSum)) +
         Scratch::Local(rows * SoftmaxBlocks(context, columns) * sizeof(ExpSum));
}

RowSums::RowSums(int64_t rows, int64_t length, int64_t columns, ExpSum* out, Workspace& workspace,
                 Temperature temperature)
    : context_(workspace.stream().context()),
      rows_(rows),
      length_(length),
      totals_(workspace.Take<RunningExpSum>(rows * CarriedTotals(context_, length))),
      partials_(workspace.Take<ExpSum>(rows * SoftmaxBlocks(context_, columns))),
      out_(out),
      temperature_(temperature) {}

ExpSumTask RowSums::Task(const Piece& piece, int64_t offset) const {
  const auto* values = reinterpret_cast<const float*>(piece.values);
  return {values != nullptr ? values + offset : nullptr,
          rows_,
          piece.count - offset,
          piece.count,
          partials_ + SoftmaxBlocks(context_, piece.first + offset - piece.block.start),
          SoftmaxBlocks(context_, piece.block.count),
          temperature_};
}

void RowSums::operator()(const Piece& piece, Workspace workspace) {
  constexpr int64_t kStepsPerExp = 16;
  Stream& stream = workspace.stream();
  if (piece.values != nullptr) SumExps(stream, Task(piece));
  if (!piece.ends_block()) return;
  const FoldExpSums fold{partials_, SoftmaxBlocks(context_, piece.block.count), totals_,
                         piece.end() == length_ ? out_ : nullptr, folds_++};
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return FoldExpSumsOnGpu(stream, rows_, fold);
  }
  ForEachOnCpu(rows_, fold, fold.blocks * kStepsPerExp);
}

void Normalise(Stream& stream, const NormaliseTask& task) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return NormaliseOnGpu(stream, task);
  }
  NormaliseOnCpu(task);
}

}  // namespace mxpool
