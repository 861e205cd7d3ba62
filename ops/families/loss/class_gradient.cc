#include "ops/families/loss/class_gradient.h"

#include <algorithm>

#include "ops/engine/expr/dag.h"
#include "ops/engine/plan/boxes.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/cast_kernel.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/loss/layer_reader.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/slice.h"

namespace mxpool {
namespace {

enum GradientInput : size_t { kData, kLabels, kTerms, kBound, kWeight, kBias };
static_assert(kWeight == ClassGradientOp::kWeight);

int64_t DepthOfLayer(const Expr& gradient) { return gradient.shape()[1] - 1; }

Axis ColumnsOf(const Expr& gradient, LayerArray array) {
  const int64_t depth = DepthOfLayer(gradient);
  return array == kOfWeight ? Axis::Whole(depth) : Axis{depth, 1, 1};
}

std::optional<LayerArray> ArrayIn(const Expr& gradient, const Axis& columns) {
  for (const LayerArray array : kLayerArrays) {
    if (columns == ColumnsOf(gradient, array)) return array;
  }
  return std::nullopt;
}

bool KernelRounds(const Expr& gradient, const BothParts::DTypes& dtypes) {
  const Expr& data = gradient.input(kData);
  return gradient.context().is_gpu() && dtypes[kOfWeight] == data.dtype() &&
         RoundsOnGpu(data.dtype(), data.shape()[0], data.shape()[1]);
}

// How many of an array's values pass through scratch, to be converted.
int64_t ToConvert(const Expr& gradient, const Axis& classes, const BothParts::DTypes& dtypes,
                  LayerArray array) {
  const bool is_direct = dtypes[array].value_or(gradient.dtype()) == gradient.dtype() ||
                         (array == kOfWeight && KernelRounds(gradient, dtypes));
  return is_direct ? 0 : classes.count * ColumnsOf(gradient, array).count;
}

// With all but its outputs.
ClassSweep ReadSweep(const Expr& gradient, const Axis& classes, Workspace& workspace) {
  const auto all = [&](size_t number) {
    return Read(gradient.input(number), WholeRegion(gradient.input(number).shape()), workspace);
  };
  const Expr& data = gradient.input(kData);
  ClassSweep sweep{};
  LayerPart& layer = sweep.layer;
  layer.dtype = data.dtype();
  layer.rows = data.shape()[0];
  layer.data = LayerLines(data, Axis::Whole(layer.rows)).Read(workspace);
  layer.weight = LayerLines(gradient.input(kWeight), classes).Read(workspace);
  if (gradient.inputs().size() > kBias)
    layer.bias = ReadAs<float>(gradient.input(kBias), {classes}, workspace);
  layer.classes = classes.count;
  layer.depth = DepthOfLayer(gradient);
  layer.labels = reinterpret_cast<const int32_t*>(all(kLabels));
  layer.cap = Softcap::Of(gradient.As<ClassGradientOp>()->softcap.real);
  sweep.numbers = classes;
  sweep.terms = reinterpret_cast<const RowTerms*>(all(kTerms));
  if (layer.dtype == DType::kFloat16) sweep.bound = reinterpret_cast<const float*>(all(kBound));
  return sweep;
}

void RunSweep(const ClassSweep& sweep, Workspace workspace) {
  if constexpr (kWithCuda) {
    if (workspace.stream().on_gpu()) return SweepClassesOnGpu(sweep, workspace);
  }
  SweepClassesOnCpu(sweep, workspace);
}

void WriteParts(const Expr& gradient, const Axis& classes, const BothParts::DTypes& dtypes,
                const BothParts::Places& places, Workspace workspace) {
  ClassSweep sweep = ReadSweep(gradient, classes, workspace);
  BothParts::Places sums{};
  for (const LayerArray array : kLayerArrays) {
    const int64_t count = ToConvert(gradient, classes, dtypes, array);
    if (dtypes[array])
      sums[array] = count > 0 ? workspace.Take(count * sizeof(float)) : places[array];
  }
  if (KernelRounds(gradient, dtypes)) std::swap(sweep.rounded, sums[kOfWeight]);
  sweep.of_weight = reinterpret_cast<float*>(sums[kOfWeight]);
  sweep.of_bias = reinterpret_cast<float*>(sums[kOfBias]);
  RunSweep(sweep, workspace);
  for (const LayerArray array : kLayerArrays) {
    if (const int64_t count = ToConvert(gradient, classes, dtypes, array); count > 0)
      RunCast(workspace.stream(), {sums[array], places[array], count, gradient.dtype(),
                                   dtypes[array].value_or(gradient.dtype())});
  }
}

class ClassGradientExpr final : public Primitive<ClassGradientOp> {
 public:
  ClassGradientExpr(const NodeSpec& node, ClassGradientOp op)
      : Primitive(node, op, 2 * static_cast<double>(node.inputs[kData]->shape()[0])) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Scratch needs = BothParts::Needs(*this, region[0], Wanted(region[1]), survey);
    if (ArrayIn(*this, region[1])) return needs;
    const Scratch whole = Scratch::Local(region[0].count * shape()[1] * sizeof(float));
    return needs + whole + whole;
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    if (ArrayIn(*this, region[1]))
      return WriteParts(*this, region[0], Wanted(region[1]), {out, out}, workspace);
    const Axis classes = Axis::Whole(region[0].count);
    const Shape whole = shape().With(0, classes.count);
    std::byte* of_weight = workspace.Take(whole.size() * sizeof(float));
    std::byte* of_bias = of_weight + classes.count * DepthOfLayer(*this) * sizeof(float);
    std::byte* joined = workspace.Take(whole.size() * sizeof(float));
    WriteParts(*this, region[0], Wanted(region[1]), {of_weight, of_bias}, workspace);
    Stream& stream = workspace.stream();
    Scatter(stream, dtype(), of_weight, joined, whole, {classes, ColumnsOf(*this, kOfWeight)});
    Scatter(stream, dtype(), of_bias, joined, whole, {classes, ColumnsOf(*this, kOfBias)});
    Gather(stream, dtype(), joined, whole, {classes, region[1]}, out);
  }

 private:
  BothParts::DTypes Wanted(const Axis& columns) const {
    BothParts::DTypes dtypes{dtype(), dtype()};
    if (const std::optional<LayerArray> only = ArrayIn(*this, columns))
      dtypes[only == kOfWeight ? kOfBias : kOfWeight].reset();
    return dtypes;
  }
};

// In pickles of format 1, the inputs before the weight are the data, its transpose, the labels, and
// the shifts, scales and of_labels in one column.
const Kind kFormerKind(
    "class_gradient", "a gradient", [](const NodeSpec& node, const std::vector<int64_t>&) {
      std::vector<ExprPtr> inputs = node.inputs;
      const int64_t rows = inputs.at(kWeight - 1)->shape()[0] / 3;
      const auto term = [&](int64_t number) {
        return Slice(node.inputs[3], {{number * rows, 1, rows}, Axis::Whole(1)});
      };
      inputs[kLabels] = node.inputs[2];
      inputs[kTerms] = Concatenate(
          {term(0), term(1), Constant(node.context, {rows, 1}, node.dtype), term(2)}, 1);
      inputs[kBound] = Constant(node.context, {1}, node.dtype);
      return ClassGradient(std::move(inputs), 0);
    });

}  // namespace

const Kind ClassGradientOp::kKind = Register<ClassGradientExpr>("layer_gradient", "a gradient");

ExprPtr ClassGradient(std::vector<ExprPtr> inputs, double softcap) {
  const Shape& weight = inputs.at(kWeight)->shape();
  return MakeExpr<ClassGradientExpr>(
      {inputs[0]->context(), {weight[0], weight[1] + 1}, DType::kFloat32, std::move(inputs)},
      {Number::Of(softcap)});
}

std::vector<ExprPtr> ClassGradientsIn(const ExprPtr& expr) {
  if (expr->inputs().empty()) return {};
  std::vector<ExprPtr> nodes = InputsFirst(expr);
  const auto is_other = [](const ExprPtr& node) { return !node->Is<ClassGradientOp>(); };
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_other), nodes.end());
  return nodes;
}

ExprPtr PartOf(const ExprPtr& gradient, LayerArray array) {
  return Slice(gradient, {Axis::Whole(gradient->shape()[0]), ColumnsOf(*gradient, array)});
}

std::optional<std::pair<LayerArray, ExprPtr>> AsPart(const Expr& expr) {
  const Expr& part = expr.Is<CastOp>() && IsFloat(expr.dtype()) ? expr.input() : expr;
  const auto* slice = part.As<SliceOp>();
  if (slice == nullptr || !part.input().Is<ClassGradientOp>() ||
      !slice->ranges[0].Covers(part.input().shape()[0])) {
    return std::nullopt;
  }
  const std::optional<LayerArray> array = ArrayIn(part.input(), slice->ranges[1]);
  return array ? std::optional(std::pair(*array, part.inputs()[0])) : std::nullopt;
}

Shape BothParts::Units(const Expr& gradient) { return {CeilDiv(gradient.shape()[0], kOwnLines)}; }

Axis BothParts::ClassesIn(const Expr& gradient, const Axis& tile) {
  const int64_t first = tile.start * kOwnLines;
  return {first, 1, std::min(tile.count * kOwnLines, gradient.shape()[0] - first)};
}

// On the CPU a tile should still be in the cache when it is consumed, and busy every thread.
int64_t BothParts::LargestTile(const Expr& gradient) {
  const size_t bytes = gradient.context().is_gpu() ? Plan::kLargestTile : Plan::kHostScratch / 2;
  return std::max<int64_t>(bytes / (kOwnLines * gradient.shape()[1] * sizeof(float)),
                           4 * NumThreads());
}

Scratch BothParts::Needs(const Expr& gradient, const Axis& classes, const DTypes& dtypes,
                         Survey& survey) {
  const Expr& data = gradient.input(kData);
  const Axis rows = Axis::Whole(data.shape()[0]);
  const int64_t depth = DepthOfLayer(gradient);
  Scratch needs = LayerLines(data, rows).Needs(survey) +
                  LayerLines(gradient.input(kWeight), classes).Needs(survey);
  for (const size_t i : {kLabels, kTerms, kBound})
    needs += survey.ToRead(gradient.input(i), WholeRegion(gradient.input(i).shape()));
  if (gradient.inputs().size() > kBias) needs += survey.ToRead(gradient.input(kBias), {classes});
  for (const LayerArray array : kLayerArrays)
    needs += Scratch::Local(ToConvert(gradient, classes, dtypes, array) * sizeof(float));
  if constexpr (kWithCuda) {
    if (gradient.context().is_gpu())
      return needs + SweepScratchOnGpu(data.dtype(), classes.count, rows.count, depth);
  }
  return needs + NeedsOfThreads(CeilDiv(classes.count, kOwnLines), depth, survey);
}

void BothParts::Write(const Expr& gradient, const Axis& classes, const DTypes& dtypes,
                      const Places& places, Workspace workspace) {
  CountArithmetic(Volume({classes, Axis::Whole(gradient.shape()[1])}) *
                  gradient.bulk().own_arithmetic);
  WriteParts(gradient, classes, dtypes, places, workspace);
}

void BothParts::Store(const Expr& gradient, const DTypes& dtypes, const Places& places) {
  const Plan plan(gradient.context(), Units(gradient), LargestTile(gradient),
                  [&](const Region& tile, Survey& survey) {
                    return Needs(gradient, ClassesIn(gradient, tile[0]), dtypes, survey);
                  });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    const Axis classes = ClassesIn(gradient, tile.region[0]);
    Places own = places;
    for (const LayerArray array : kLayerArrays) {
      if (const std::optional<DType> dtype = dtypes[array])
        own[array] += classes.start * ColumnsOf(gradient, array).count * SizeOf(*dtype);
    }
    Write(gradient, classes, dtypes, own, workspace);
  });
  gradient.CheckFiles();
  ComputeStream(gradient.context()).Synchronize();
}

}  // namespace mxpool
