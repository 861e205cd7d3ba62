#include "ops/families/loss/class_gradient.h"

#include <algorithm>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"
#include "ops/families/loss/loss_kernel.h"

namespace mxpool {
namespace {

constexpr size_t kWeight = ClassGradientOp::kWeight;

class ClassGradientExpr final : public Primitive<ClassGradientOp> {
 public:
  ClassGradientExpr(const NodeSpec& node, ClassGradientOp op)
      : Primitive(node, op, 2 * static_cast<double>(node.inputs[0]->shape()[0])) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    const int64_t classes = region[0].count;
    Scratch needs = survey.ToRead(input(kWeight), {region[0], Axis::Whole(depth())});
    if (has_bias()) needs += survey.ToRead(input(kWeight + 1), {region[0]});
    if (!region[1].Covers(shape()[1]))
      needs += Scratch::Local(classes * shape()[1] * sizeof(float));
    return needs + Scratch::Local(context().is_gpu() ? classes * rows() * sizeof(float) : 0);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const auto floats = [](const std::byte* values) {
      return reinterpret_cast<const float*>(values);
    };
    const int64_t classes = region[0].count;
    const bool is_whole = region[1].Covers(shape()[1]);
    const float* terms = StoredInput(*this, 3).data_as<float>();
    ClassSweep sweep{};
    sweep.layer = {StoredInput(*this, 0).data_as<float>(),
                   rows(),
                   floats(Read(input(kWeight), {region[0], Axis::Whole(depth())}, workspace)),
                   has_bias() ? floats(Read(input(kWeight + 1), {region[0]}, workspace)) : nullptr,
                   classes,
                   depth(),
                   StoredInput(*this, 2).data_as<int32_t>()};
    sweep.numbers = region[0];
    sweep.transposed = StoredInput(*this, 1).data_as<float>();
    sweep.shifts = terms;
    sweep.scales = terms + rows();
    sweep.of_labels = terms + 2 * rows();
    sweep.out =
        is_whole ? reinterpret_cast<float*>(out) : workspace.Take<float>(classes * shape()[1]);
    sweep.wants_weights =
        region[1].list != nullptr || region[1].count > 1 || region[1].start < depth();
    Run(sweep, workspace);
    if (is_whole) return;
    Gather(workspace.stream(), dtype(), reinterpret_cast<std::byte*>(sweep.out),
           {classes, shape()[1]}, {Axis::Whole(classes), region[1]}, out);
  }

 private:
  int64_t rows() const { return input(0).shape()[0]; }
  int64_t depth() const { return input(0).shape()[1]; }
  bool has_bias() const { return inputs().size() > kWeight + 1; }

  void Run(const ClassSweep& sweep, Workspace workspace) const {
    if constexpr (kWithCuda) {
      if (context().is_gpu())
        return SweepClassesOnGpu(workspace.stream(), sweep,
                                 workspace.Take<float>(sweep.layer.classes * rows()));
    }
    SweepClassesOnCpu(sweep);
  }
};

}  // namespace

const Kind ClassGradientOp::kKind = Register<ClassGradientExpr>("class_gradient", "a gradient");

ExprPtr ClassGradient(std::vector<ExprPtr> inputs) {
  const Shape& weight = inputs[kWeight]->shape();
  return MakeExpr<ClassGradientExpr>(
      {inputs[0]->context(), {weight[0], weight[1] + 1}, DType::kFloat32, std::move(inputs)});
}

std::vector<ExprPtr> ClassGradientsIn(const ExprPtr& expr) {
  if (expr->inputs().empty()) return {};
  std::vector<ExprPtr> nodes = InputsFirst(expr);
  const auto is_other = [](const ExprPtr& node) { return !node->Is<ClassGradientOp>(); };
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_other), nodes.end());
  return nodes;
}

}  // namespace mxpool
