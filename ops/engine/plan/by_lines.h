#pragma once

#include "ops/engine/expr/primitive.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"

namespace mxpool {

// A primitive that can only compute some of its axes whole, as a sort must. A request for part of
// those lines computes all of them, and the memo then serves the requests for their other parts.
template <typename Op>
class ByLines : public Primitive<Op> {
 public:
  // `whole_axes` has a bit for each such axis.
  ByLines(const NodeSpec& node, Op op, int64_t whole_axes, double reads = 1)
      : Primitive<Op>(node, std::move(op), reads), whole_axes_(whole_axes) {
    Bulk& bulk = this->mutable_bulk();
    if (whole_axes != 0) bulk.reuses_columns = !IsWhole(node.shape.rank() - 1);
    if (IsWhole(node.shape.rank() - 1)) bulk.whole_lines = node.shape.back();
  }

  Scratch Needs(const Region& region, Survey& survey) const final {
    const Region lines = LinesAround(region);
    if (IsAllOf(region, lines)) return NeedsOfLines(region, survey);
    survey.Share(*this, lines);
    return Scratch::Local(this->BytesOf(lines)) + NeedsOfLines(lines, survey);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const final {
    const Region lines = LinesAround(region);
    if (IsAllOf(region, lines)) return WriteLines(region, out, workspace);
    std::byte* values = workspace.Take(this->BytesOf(lines));
    WriteLines(lines, values, workspace);
    if (Memo* memo = workspace.memo()) memo->Remember(*this, lines, values, workspace.stream());
    Region picks = region;
    for (int axis = 0; axis < region.size(); ++axis) {
      if (!IsWhole(axis)) picks[axis] = Axis::Whole(region[axis].count);
    }
    Gather(workspace.stream(), this->dtype(), values, ShapeOf(lines), picks, out);
  }

 protected:
  bool IsWhole(int axis) const { return axis >= 0 && (whole_axes_ >> axis & 1) != 0; }

  virtual Scratch NeedsOfLines(const Region& lines, Survey& survey) const = 0;
  virtual void WriteLines(const Region& lines, std::byte* out, Workspace workspace) const = 0;

 private:
  Region LinesAround(Region region) const {
    for (int axis = 0; axis < region.size(); ++axis) {
      if (IsWhole(axis)) region[axis] = Axis::Whole(this->shape()[axis]);
    }
    return region;
  }

  bool IsAllOf(const Region& region, const Region& lines) const {
    for (int axis = 0; axis < region.size(); ++axis) {
      if (IsWhole(axis) && !region[axis].Covers(lines[axis].count)) return false;
    }
    return true;
  }

  int64_t whole_axes_;
};

}  // namespace mxpool
