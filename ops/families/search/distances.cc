#include "ops/families/search/distances.h"

#include "ops/engine/plan/planner.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

class DistancesExpr final : public Primitive<DistancesOp> {
 public:
  DistancesExpr(const NodeSpec& node, DistancesOp op)
      : Primitive(node, op, static_cast<double>(node.inputs[0]->shape()[1])) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    return survey.ToReread(input(0), {region[0], along()}) +
           survey.ToRead(input(1), {region[1], along()}) +
           (has_bias() ? survey.ToRead(input(2), {region[1]}) : Scratch{});
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const auto vectors = [&](int side) {
      return DistancesTask::Vectors{input(side).dtype(),
                                    Read(input(side), {region[side], along()}, workspace),
                                    region[side].count};
    };
    const std::byte* bias = has_bias() ? Read(input(2), {region[1]}, workspace) : nullptr;
    const DistancesTask task{vectors(0), vectors(1), along().count,
                             reinterpret_cast<const float*>(bias), reinterpret_cast<double*>(out)};
    if constexpr (kWithCuda) {
      if (workspace.stream().on_gpu()) return DistancesOnGpu(workspace.stream(), task);
    }
    ForEachOnCpu(SizeOf(region), task, task.depth);
  }

 private:
  Axis along() const { return Axis::Whole(input(0).shape()[1]); }
  bool has_bias() const { return inputs().size() > 2; }
};

}  // namespace

const Kind DistancesOp::kKind = Register<DistancesExpr>("distances", "search");

ExprPtr Distances(const ExprPtr& queries, const ExprPtr& items, const ExprPtr& bias) {
  std::vector<ExprPtr> inputs{queries, items};
  if (bias != nullptr) inputs.push_back(bias);
  return MakeExpr<DistancesExpr>({items->context(),
                                  {queries->shape()[0], items->shape()[0]},
                                  DType::kFloat64,
                                  std::move(inputs)});
}

}  // namespace mxpool
