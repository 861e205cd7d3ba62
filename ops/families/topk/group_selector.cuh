// What a GPU's top-k and its `within` share: first each group of columns is bounded (bounds.h), and
// then a kernel scores the groups that could matter.
#pragma once

#include "ops/families/linear/thin_product.cuh"
#include "ops/families/topk/bounds.h"

namespace mxpool {

// A source's Score is called by whole warps, for 32 columns from `first`, of which `count` exist.
template <typename T>
struct StoredScores {
  using Value = T;
  ScoreBlock block;

  __device__ __forceinline__ T Score(int64_t row, int64_t first, int count) const {
    const T* scores = reinterpret_cast<const T*>(block.values) + row * block.row_stride + first;
    return LaneIndex() < count ? scores[LaneIndex()] : T{};
  }
};

struct ProductScores {
  using Value = float;
  ProductTask task;

  __device__ __forceinline__ float Score(int64_t row, int64_t first, int count) const {
    __shared__ WarpProduct<float, 1> products[kWarpsPerBlock];
    const auto operands = Operands<float>::Of(task);
    const float bias =
        operands.bias != nullptr && LaneIndex() < count ? operands.bias[first + LaneIndex()] : 0;
    float score[1];
    products[WarpIndex()].Run(
        operands.right.From(first, 0), count, operands.left.From(row, 0), 1, operands.depth,
        operands.bias != nullptr, [&](int /*row*/) { return bias; }, score);
    return score[0];
  }
};

// `Derived` has Select(source, first column, columns), which reads bounds().
template <typename Derived>
class GroupSelector : public Selector {
 public:
  static Scratch Needs(const Stream& stream, const SelectGoal& goal) {
    return Scratch::Local(BoundsBytes(goal)) + Scratch::Local(ScreenBytes(stream, goal));
  }

  void Offer(const ScoreBlock& block) final {
    BoundStoredScores(stream_, goal_.rows, block, goal_.order, bounds_);
    VisitComputeType(block.dtype, [&](auto zero) {
      static_cast<Derived*>(this)->Select(StoredScores<decltype(zero)>{block}, block.first_column,
                                          block.columns);
    });
  }

  void Offer(const ProductTask& task, int64_t first_column, const ExpSumTask* sums) final {
    auto* floats = reinterpret_cast<float*>(bounds_);
    if (sums == nullptr && Screens(stream_, goal_)) {
      ScreenProduct(stream_, task, goal_.order, floats, screen_scratch_);
    } else {
      BoundProductExactly(stream_, task, goal_.order, floats, sums);
    }
    static_cast<Derived*>(this)->Select(ProductScores{task}, first_column, task.columns);
  }

 private:
  friend Derived;

  GroupSelector(const SelectGoal& goal, Workspace& workspace)
      : stream_(workspace.stream()),
        goal_(goal),
        bounds_(workspace.Take(BoundsBytes(goal))),
        screen_scratch_(workspace.Take(ScreenBytes(stream_, goal))) {}

  Stream& stream() const { return stream_; }
  const SelectGoal& goal() const { return goal_; }
  template <typename T>
  const T* bounds() const {
    return reinterpret_cast<const T*>(bounds_);
  }

  static size_t BoundsBytes(const SelectGoal& goal) {
    return goal.rows * BoundGroups(goal.block) *
           (goal.depth > 0 ? sizeof(float) : SizeOf(goal.dtype));
  }

  // With up to kThinLines rows no screen is used: the exact product is as quick as reading the
  // items.
  static bool Screens(const Stream& stream, const SelectGoal& goal) {
    return goal.depth > 0 && goal.rows > kThinLines && HasScreen(stream);
  }

  static size_t ScreenBytes(const Stream& stream, const SelectGoal& goal) {
    return Screens(stream, goal) ? ScreenScratchBytes(goal.rows, goal.depth) : 0;
  }

  Stream& stream_;
  SelectGoal goal_;
  std::byte* bounds_;
  std::byte* screen_scratch_;
};

}  // namespace mxpool
