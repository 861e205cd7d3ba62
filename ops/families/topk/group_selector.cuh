// What a GPU's top-k and its `within` share: first each group of columns is bounded (bounds.h), and
// then a kernel scores the parts that could matter.
#pragma once

#include "ops/families/linear/thin_product.cuh"
#include "ops/families/topk/bounds.h"

namespace mxpool {

__device__ __forceinline__ int PlaceInPart() { return LaneIndex() % kBoundPart; }

// A source's Score is called by whole warps. Each kBoundPart lanes name the first column of a part,
// and how many of its columns are wanted, and each lane gets the score of one.
template <typename T>
struct StoredScores {
  using Value = T;
  ScoreBlock block;

  __device__ __forceinline__ T Score(int64_t row, int64_t first, int count) const {
    const T* scores = reinterpret_cast<const T*>(block.values) + row * block.row_stride + first;
    return PlaceInPart() < count ? scores[PlaceInPart()] : T{};
  }
};

struct ProductScores {
  using Value = float;
  using Product = WarpProduct<float, 1>;
  ProductTask task;

  __device__ __forceinline__ float Score(int64_t row, int64_t first, int count) const {
    __shared__ Product products[kWarpsPerBlock];
    if (MergeLanes(count, kBoundPart, kWarpLanes, [](int a, int b) { return a | b; }) == 0)
      return 0;
    const auto operands = Operands<float>::Of(task);
    const float bias = operands.bias != nullptr && PlaceInPart() < count
                           ? operands.bias[first + PlaceInPart()]
                           : 0;
    const bool in_vectors = operands.right.InVectors(operands.depth);
    Product& product = products[WarpIndex()];
    float score[1];
    product.RunFetching(
        [&](int k, int steps) {
          FetchPart(product, operands.right.From(first, k), count, steps, in_vectors);
        },
        kWarpLanes, operands.left.From(row, 0), 1, operands.depth, operands.bias != nullptr,
        [&](int /*row*/) { return bias; }, score);
    return score[0];
  }

  // A part's lanes read neighbouring memory, whichever way the table lies.
  __device__ __forceinline__ static void FetchPart(Product& product, const Lines<float>& part,
                                                   int count, int steps, bool in_vectors) {
    static_assert(Product::kVectors == kBoundPart);
    const int own = PlaceInPart();
    auto* lines = product.many + (LaneIndex() - own);
    if (in_vectors) {
      const float* source = part.values + own * Product::kWide;
#pragma unroll
      for (int line = 0; line < kBoundPart; ++line, source += part.line_stride) {
        CopyAsync(line < count && own * Product::kWide < steps, &lines[line][own],
                  reinterpret_cast<const Vector<float>*>(source));
      }
      return;
    }
    const bool along_depth = part.depth_stride == 1;
#pragma unroll 1
    for (int i = 0; i < RoundUp(steps, kBoundPart); ++i) {
      const int line = along_depth ? i % kBoundPart : own;
      const int k = along_depth ? RoundDown(i, kBoundPart) + own : i;
      CopyAsync(line < count && k < steps,
                &lines[line][k / Product::kWide].values[k % Product::kWide], part.At(line, k));
    }
  }
};

// `Derived` has Select(source, bounds, first column, columns).
template <typename Derived>
class GroupSelector : public Selector {
 public:
  static Scratch Needs(const Stream& stream, const SelectGoal& goal) {
    return Scratch::Local(BoundsBytes(goal)) + Scratch::Local(GapBytes(goal)) +
           Scratch::Local(ScreenBytes(stream, goal));
  }

  void Offer(const ScoreBlock& block) final {
    BoundStoredScores(stream_, goal_.rows, block, goal_.order, bounds_);
    VisitComputeType(block.dtype, [&](auto zero) {
      using T = decltype(zero);
      static_cast<Derived*>(this)->Select(StoredScores<T>{block},
                                          Bounds<T>{reinterpret_cast<T*>(bounds_)},
                                          block.first_column, block.columns);
    });
  }

  void Offer(const ProductTask& task, int64_t first_column, const ExpSumTask* sums) final {
    const Bounds<float> bounds{reinterpret_cast<float*>(bounds_), gaps_};
    if (sums == nullptr && Screens(stream_, goal_)) {
      ScreenProduct(stream_, task, goal_.order, bounds, screen_scratch_,
                    ScreenBytes(stream_, goal_));
    } else {
      BoundProductExactly(stream_, task, goal_.order, bounds, sums);
    }
    static_cast<Derived*>(this)->Select(ProductScores{task}, bounds, first_column, task.columns);
  }

 private:
  friend Derived;

  GroupSelector(const SelectGoal& goal, Workspace& workspace)
      : stream_(workspace.stream()),
        goal_(goal),
        bounds_(workspace.Take(BoundsBytes(goal))),
        gaps_(GapBytes(goal) > 0 ? workspace.Take<uint8_t>(GapBytes(goal)) : nullptr),
        screen_scratch_(workspace.Take(ScreenBytes(stream_, goal))) {}

  Stream& stream() const { return stream_; }
  const SelectGoal& goal() const { return goal_; }

  static size_t BoundsBytes(const SelectGoal& goal) {
    return goal.rows * BoundGroups(goal.block) *
           (goal.depth > 0 ? sizeof(float) : SizeOf(goal.dtype));
  }

  // Bounds for parts cost a little for every column, and save reading about k groups of the table.
  static size_t GapBytes(const SelectGoal& goal) {
    const bool pays = goal.k * goal.depth >= CeilDiv<int64_t>(goal.length, 1024);
    return pays ? goal.rows * BoundGroups(goal.block) * kGroupParts : 0;
  }

  // With up to kThinLines rows no screen is used: the exact product is as quick as reading the
  // items.
  static bool Screens(const Stream& stream, const SelectGoal& goal) {
    return goal.depth > 0 && goal.rows > kThinLines && HasScreen(stream);
  }

  static size_t ScreenBytes(const Stream& stream, const SelectGoal& goal) {
    return Screens(stream, goal) ? ScreenScratchBytes(goal.rows, goal.block, goal.depth) : 0;
  }

  Stream& stream_;
  SelectGoal goal_;
  std::byte* bounds_;
  uint8_t* gaps_;
  std::byte* screen_scratch_;
};

}  // namespace mxpool
