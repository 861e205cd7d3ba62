#include "ops/families/indexing/patch.h"

#include "ops/engine/plan/planner.h"
#include "ops/families/indexing/patch_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr int64_t kStepsPerSearch = 32;

class PatchExpr final : public Primitive<PatchOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    return survey.ToEvaluate(input(0), region)
        .Max(survey.ToRead(input(1), entries()) + survey.ToRead(input(2), entries()));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Evaluate(input(0), region, out, workspace);
    const auto* places = reinterpret_cast<const int64_t*>(Read(input(1), entries(), workspace));
    const std::byte* values = Read(input(2), entries(), workspace);
    ForEach(workspace.stream(), region[0].count,
            PatchRow{dtype(), region[0], region[1], shape()[1], places, values,
                     input(1).shape().size(), out},
            kStepsPerSearch);
  }

 private:
  Region entries() const { return WholeRegion(input(1).shape()); }
};

}  // namespace

const Kind PatchOp::kKind = Register<PatchExpr>("patch", "an indexed write");

ExprPtr Patch(const ExprPtr& matrix, const ExprPtr& places, const ExprPtr& values) {
  CHECK(matrix->shape().rank() == 2 && places->shape().rank() == 1 &&
        places->shape() == values->shape() && places->dtype() == DType::kInt64 &&
        values->dtype() == matrix->dtype());
  if (places->shape().size() == 0) return matrix;
  return MakeExpr<PatchExpr>(
      {matrix->context(), matrix->shape(), matrix->dtype(), {matrix, places, values}});
}

}  // namespace mxpool
