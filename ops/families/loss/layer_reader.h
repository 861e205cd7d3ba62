// How both sweeps read a layer's operands.
#pragma once

#include "ops/engine/plan/planner.h"
#include "ops/families/loss/loss_kernel.h"

namespace mxpool {

// Some rows of a matrix. The CPU reads them where they lie, in any format.
class LayerLines {
 public:
  LayerLines(const Expr& matrix, const Axis& rows)
      : matrix_(matrix),
        region_{rows, Axis::Whole(matrix.shape()[1])},
        all_(rows.list == nullptr ? matrix.AsLines() : std::nullopt) {}

  Scratch Needs(Survey& survey) const { return all_ ? Scratch{} : survey.ToRead(matrix_, region_); }

  FloatLines Read(Workspace& workspace) const {
    const Axis& rows = region_[0];
    if (all_) return {all_->From(rows.start).values, all_->format, all_->stride * rows.step};
    return {mxpool::Read(matrix_, region_, workspace), *LineFormatOf(matrix_.dtype()),
            region_[1].count};
  }

 private:
  const Expr& matrix_;
  Region region_;
  std::optional<FloatLines> all_;
};

template <typename T>
const T* ReadAs(const Expr& expr, const Region& region, Workspace& workspace) {
  return reinterpret_cast<const T*>(Read(expr, region, workspace));
}

// The CPU's scratch for `units` of work. A deep layer's would leave most threads idle if it had to
// fit one core's cache.
inline Scratch NeedsOfThreads(int64_t units, int64_t depth, Survey& survey) {
  survey.AllowForThreads(2 * SweepScratchOnCpu(NumThreads(), depth));
  return Scratch::Local(SweepScratchOnCpu(units, depth));
}

}  // namespace mxpool
