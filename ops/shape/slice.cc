#include "ops/shape/slice.h"

#include <utility>

#include "ops/core/planner.h"

namespace mxpool {
namespace {

class SliceExpr final : public Expr {
 public:
  SliceExpr(ExprPtr input, const Region& ranges)
      : Expr(input->name(), input->context(), ShapeOf(ranges), input->dtype(), {input.get()}),
        input_(std::move(input)),
        ranges_(ranges) {}

  const ExprPtr& input() const { return input_; }

  Region InInput(Region region) const {
    for (int i = 0; i < region.size(); ++i) {
      Axis& axis = region[i];
      axis.start = ranges_[i].start + ranges_[i].step * axis.start;
      // A step that is never taken is dropped, so that repeated slicing cannot overflow it.
      axis.step = axis.count > 1 || axis.list != nullptr ? axis.step * ranges_[i].step : 1;
    }
    return region;
  }

  Scratch Needs(const Region& region) const override { return input_->Needs(InInput(region)); }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Evaluate(*input_, InInput(region), out, workspace);
  }

  const std::byte* InPlace(const Region& region) const override {
    return input_->InPlace(InInput(region));
  }

  void MarkZeroRows(int64_t* rows, int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) {
      int64_t row = ranges_[0].start + ranges_[0].step * rows[i];
      input_->MarkZeroRows(&row, 1);
      if (row == kAbsent) rows[i] = kAbsent;
    }
  }

 private:
  ExprPtr input_;
  Region ranges_;
};

}  // namespace

ExprPtr Slice(ExprPtr input, const Region& ranges) {
  bool is_whole = true;
  for (int i = 0; i < ranges.size(); ++i)
    is_whole = is_whole && ranges[i].Covers(input->shape()[i]);
  if (is_whole) return input;
  if (const auto* inner = dynamic_cast<const SliceExpr*>(input.get())) {
    return std::make_shared<SliceExpr>(inner->input(), inner->InInput(ranges));
  }
  return std::make_shared<SliceExpr>(std::move(input), ranges);
}

}  // namespace mxpool
