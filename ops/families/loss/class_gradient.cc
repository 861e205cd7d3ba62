#include "ops/families/loss/class_gradient.h"

#include <algorithm>

#include "ops/engine/expr/dag.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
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
  return array == LayerArray::kWeight ? Axis::Whole(depth) : Axis{depth, 1, 1};
}

std::optional<LayerArray> ArrayIn(const Expr& gradient, const Axis& columns) {
  for (const LayerArray array : {LayerArray::kWeight, LayerArray::kBias}) {
    if (columns == ColumnsOf(gradient, array)) return array;
  }
  return std::nullopt;
}

class ClassGradientExpr final : public Primitive<ClassGradientOp> {
 public:
  ClassGradientExpr(const NodeSpec& node, ClassGradientOp op)
      : Primitive(node, op, 2 * static_cast<double>(node.inputs[kData]->shape()[0])) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Scratch needs = BothParts::Needs(*this, region[0], survey);
    if (ArrayIn(*this, region[1])) return needs;
    const Scratch whole = Scratch::Local(region[0].count * shape()[1] * sizeof(float));
    return needs + whole + whole;
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    if (const std::optional<LayerArray> array = ArrayIn(*this, region[1])) {
      auto* values = reinterpret_cast<float*>(out);
      const bool is_bias = array == LayerArray::kBias;
      return BothParts::Write(*this, region[0], is_bias ? nullptr : values,
                              is_bias ? values : nullptr, workspace);
    }
    const Axis classes = Axis::Whole(region[0].count);
    const Shape whole = shape().With(0, classes.count);
    auto* of_weight = workspace.Take<float>(whole.size());
    float* of_bias = of_weight + classes.count * DepthOfLayer(*this);
    std::byte* joined = workspace.Take(whole.size() * sizeof(float));
    BothParts::Write(*this, region[0], of_weight, of_bias, workspace);
    const auto join = [&](const float* part, LayerArray array) {
      Scatter(workspace.stream(), dtype(), reinterpret_cast<const std::byte*>(part), joined, whole,
              {classes, ColumnsOf(*this, array)});
    };
    join(of_weight, LayerArray::kWeight);
    join(of_bias, LayerArray::kBias);
    Gather(workspace.stream(), dtype(), joined, whole, {classes, region[1]}, out);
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

std::optional<LayerArray> AsPart(const Expr& expr) {
  const auto* slice = expr.As<SliceOp>();
  if (slice == nullptr || !expr.input().Is<ClassGradientOp>() ||
      !slice->ranges[0].Covers(expr.input().shape()[0])) {
    return std::nullopt;
  }
  return ArrayIn(expr.input(), slice->ranges[1]);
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

Scratch BothParts::Needs(const Expr& gradient, const Axis& classes, Survey& survey) {
  const Expr& data = gradient.input(kData);
  const Axis rows = Axis::Whole(data.shape()[0]);
  const int64_t depth = DepthOfLayer(gradient);
  Scratch needs = LayerLines(data, rows).Needs(survey) +
                  LayerLines(gradient.input(kWeight), classes).Needs(survey);
  for (const size_t i : {kLabels, kTerms, kBound})
    needs += survey.ToRead(gradient.input(i), WholeRegion(gradient.input(i).shape()));
  if (gradient.inputs().size() > kBias) needs += survey.ToRead(gradient.input(kBias), {classes});
  if constexpr (kWithCuda) {
    if (gradient.context().is_gpu())
      return needs + SweepScratchOnGpu(data.dtype(), classes.count, rows.count, depth);
  }
  return needs + NeedsOfThreads(CeilDiv(classes.count, kOwnLines), depth, survey);
}

void BothParts::Write(const Expr& gradient, const Axis& classes, float* of_weight, float* of_bias,
                      Workspace workspace) {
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
  sweep.of_weight = of_weight;
  sweep.of_bias = of_bias;
  if constexpr (kWithCuda) {
    if (gradient.context().is_gpu()) {
      if (layer.dtype == DType::kFloat16) sweep.bound = reinterpret_cast<const float*>(all(kBound));
      return SweepClassesOnGpu(sweep, workspace);
    }
  }
  SweepClassesOnCpu(sweep, workspace);
}

void BothParts::Store(const Expr& gradient, const std::optional<DenseArray>& of_weight,
                      const std::optional<DenseArray>& of_bias) {
  const std::optional<DenseArray>* outputs[] = {&of_weight, &of_bias};
  const int64_t widths[] = {DepthOfLayer(gradient), 1};
  const auto is_rounded = [&](int i) {
    return *outputs[i] && (*outputs[i])->dtype() != gradient.dtype();
  };
  const Plan plan(
      gradient.context(), Units(gradient), LargestTile(gradient),
      [&](const Region& tile, Survey& survey) {
        const Axis classes = ClassesIn(gradient, tile[0]);
        Scratch needs = Needs(gradient, classes, survey);
        for (const int i : {0, 1})
          needs += Scratch::Local(is_rounded(i) ? classes.count * widths[i] * sizeof(float) : 0);
        return needs;
      });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    const Axis classes = ClassesIn(gradient, tile.region[0]);
    std::byte* places[2] = {};
    std::byte* sums[2] = {};
    for (const int i : {0, 1}) {
      if (const std::optional<DenseArray>& out = *outputs[i])
        places[i] = out->data() + classes.start * widths[i] * SizeOf(out->dtype());
      sums[i] =
          is_rounded(i) ? workspace.Take(classes.count * widths[i] * sizeof(float)) : places[i];
    }
    Write(gradient, classes, reinterpret_cast<float*>(sums[0]), reinterpret_cast<float*>(sums[1]),
          workspace);
    for (const int i : {0, 1}) {
      if (!is_rounded(i)) continue;
      RunCast(workspace.stream(), {sums[i], places[i], classes.count * widths[i], gradient.dtype(),
                                   (*outputs[i])->dtype()});
    }
  });
  gradient.CheckFiles();
  ComputeStream(gradient.context()).Synchronize();
}

}  // namespace mxpool
