#include "ops/core/upload.h"

#include <algorithm>
#include <utility>

#include "ops/core/copy.h"
#include "ops/core/planner.h"
#include "ops/core/recipe.h"

namespace mxpool {
namespace {

class UploadExpr final : public Expr {
 public:
  UploadExpr(const ExprPtr& input, Context gpu)
      : Expr(input->name(), gpu, input->shape(), input->dtype(), {input}) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    Scratch scratch = Scratch::Staging(survey.ToRead(input(), region).local);
    for (const Axis& axis : region) {
      if (axis.list == nullptr) continue;
      const size_t bytes = axis.count * sizeof(int64_t);
      scratch += Scratch::Local(bytes) + Scratch::Staging(bytes) + Scratch::Staging(bytes);
    }
    return HasList(region) ? scratch + Scratch::Local(BytesOf(region)) : scratch;
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Region distinct = region;
    Region repeats = WholeRegion(ShapeOf(region));
    for (int i = 0; i < region.size(); ++i) {
      if (region[i].list != nullptr) Deduplicate(i, distinct[i], repeats[i], workspace);
    }
    const size_t bytes = BytesOf(distinct);
    std::byte* arrived = HasList(region) ? workspace.Take(bytes) : out;
    if (bytes > 0) {
      Workspace host = workspace.OnHost();
      workspace.stream().Upload(arrived, Read(input(), distinct, host), bytes);
    }
    if (HasList(region)) {
      Gather(workspace.stream(), dtype(), arrived, ShapeOf(distinct), repeats, out);
    }
  }

  Recipe recipe() const override { return {"upload"}; }

 private:
  static bool HasList(const Region& region) {
    return std::any_of(region.begin(), region.end(), [](const Axis& axis) { return axis.list; });
  }

  // Turns `axis`, whose list is on the GPU, into its distinct indices on the host. `repeats` gets
  // each entry's place among them, on the GPU.
  void Deduplicate(int number, Axis& axis, Axis& repeats, Workspace& workspace) const {
    const int64_t count = axis.count;
    auto* wanted = workspace.TakeStaging<int64_t>(count);
    auto* sorted = workspace.TakeStaging<int64_t>(count);
    auto* places = workspace.Take<int64_t>(count);
    workspace.stream().Download(wanted, axis.list, count * sizeof(int64_t));
    for (int64_t i = 0; i < count; ++i) wanted[i] = axis.start + axis.step * wanted[i];
    if (number == 0) input().MarkZeroRows(wanted, count);

    int64_t* end = std::remove_copy(wanted, wanted + count, sorted, kAbsent);
    std::sort(sorted, end);
    end = std::unique(sorted, end);
    for (int64_t i = 0; i < count; ++i) {
      if (wanted[i] != kAbsent) wanted[i] = std::lower_bound(sorted, end, wanted[i]) - sorted;
    }
    workspace.stream().Upload(places, wanted, count * sizeof(int64_t));
    axis = Axis::Listed(sorted, end - sorted);
    repeats = Axis::Listed(places, count);
  }
};

const bool kRebuilds = RegisterRecipe("upload", [](const Ingredients& parts) -> ExprPtr {
  return Upload(parts.inputs[0], parts.context);
});

}  // namespace

ExprPtr Upload(ExprPtr input, Context gpu) {
  if (input->context().SameDevice(gpu)) return input;
  CHECK(gpu.is_gpu() && !input->context().is_gpu());
  return std::make_shared<UploadExpr>(input, gpu);
}

Context OperatorContext(const std::vector<Context>& operands) {
  Context chosen = *operands.begin();
  for (const Context operand : operands) {
    if (!operand.is_gpu()) continue;
    if (chosen.is_gpu() && chosen != operand) {
      throw InvalidArgument(Concat("the operands are on ", chosen, " and ", operand,
                                   "; move one with as_in_context"));
    }
    chosen = operand;
  }
  return chosen;
}

}  // namespace mxpool
