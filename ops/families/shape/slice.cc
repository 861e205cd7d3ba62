#include "ops/families/shape/slice.h"

#include "ops/engine/plan/planner.h"

namespace mxpool {
namespace {

class SliceExpr final : public Primitive<SliceOp> {
 public:
  using Primitive::Primitive;

  Region InInput(const Region& region) const { return Compose(op().ranges, region); }

  Scratch Needs(const Region& region, Survey& survey) const override {
    return survey.ToEvaluate(input(), InInput(region));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Evaluate(input(), InInput(region), out, workspace);
  }

  const std::byte* InPlace(const Region& region) const override {
    return input().InPlace(InInput(region));
  }

  std::optional<FloatLines> AsLines() const override {
    const std::optional<FloatLines> all = input().AsLines();
    if (!all || !op().ranges[1].is_consecutive()) return std::nullopt;
    const Axis& rows = op().ranges[0];
    const int64_t offset = rows.start * all->stride + op().ranges[1].start;
    return FloatLines{all->values + offset * SizeOf(all->format), all->format,
                      all->stride * rows.step};
  }

  void MarkZeroRows(int64_t* rows, int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) {
      int64_t row = op().ranges[0].start + op().ranges[0].step * rows[i];
      input().MarkZeroRows(&row, 1);
      if (row == kAbsent) rows[i] = kAbsent;
    }
  }
};

}  // namespace

const Kind SliceOp::kKind = Register<SliceExpr>("slice", kInputsOrigin);

ExprPtr Slice(ExprPtr input, const Region& ranges) {
  bool is_whole = true;
  for (int i = 0; i < ranges.size(); ++i)
    is_whole = is_whole && ranges[i].Covers(input->shape()[i]);
  if (is_whole) return input;
  if (const auto* inner = input->As<SliceOp>())
    return Slice(input->inputs()[0], Compose(inner->ranges, ranges));
  if (ExprPtr part = input->Narrowed(ranges)) return part;
  return MakeExpr<SliceExpr>({input->context(), ShapeOf(ranges), input->dtype(), {input}},
                             {ranges});
}

}  // namespace mxpool
