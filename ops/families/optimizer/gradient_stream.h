// Lazy gradients of weights that have the same number of rows, computed a tile of rows at a time,
// so that an update never holds a whole gradient.
//
// A wide loss's gradient reads its own weight, which would force the update to copy the weight. But
// each row of the gradient reads only the same row of the weight. So the update takes the gradient
// over, and writes each tile of the weight after reading it. Afterwards the gradient's array has no
// values.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ops/engine/array/ndarray.h"
#include "ops/families/loss/class_gradient.h"

namespace mxpool {

class GradientStream {
 public:
  struct Member {
    NDArray weight;
    NDArray gradient;
  };

  // Takes over the gradients that it can, so that they no longer hold the weights.
  explicit GradientStream(std::vector<Member> members);
  GradientStream(const GradientStream&) = delete;
  GradientStream& operator=(const GradientStream&) = delete;
  // Gives the gradients back to their arrays, unless Run was called.
  ~GradientStream();

  // Takes all the memory that Run needs. Call it once the weights are writable.
  void Lease();
  // Calls consume(member, rows, values) for each tile, after computing that tile for every member.
  void Run(const std::function<void(size_t, const Axis&, const std::byte*)>& consume);

 private:
  class Window;

  // One sweep of a wide loss fills a window onto the current tile of each LayerArray that is read.
  struct LayerSweep {
    BothParts::DTypes dtypes;
    std::array<std::shared_ptr<Window>, 2> windows;
  };

  std::vector<ExprPtr> WithWeights() const;
  Axis RowsIn(const Region& tile) const;
  Scratch Needs(const Axis& rows, Survey& survey) const;

  std::vector<Member> members_;
  std::vector<ExprPtr> gradients_;
  std::vector<bool> is_taken_;
  std::vector<ExprPtr> stand_ins_;  // for each member's weight, in `gradients_`
  std::vector<ExprPtr> windowed_;
  std::map<ExprPtr, LayerSweep> sweeps_;  // by their ClassGradient
  std::optional<Plan> plan_;
};

}  // namespace mxpool
