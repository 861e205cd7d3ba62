// A tile of scores passes through memory between the two products. One warp takes each line of the
// tile.
#include "ops/families/loss/loss_kernel.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

constexpr int kWarps = kBlockThreads / kWarpLanes;

__device__ __forceinline__ float ExpOrZero(float x) { return x < kNegligible ? 0 : std::exp(x); }

template <typename T>
__device__ __forceinline__ T SumOfLanes(T value) {
  return MergeLanes(value, 1, kWarpLanes, [](T a, T b) { return a + b; });
}

struct TakeScores {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;

  RowSweep sweep;
  float* tile;

  struct Best {
    float score;
    int32_t place;
  };

  __device__ __forceinline__ void operator()(int64_t block) const {
    const int64_t row = block * kWarps + WarpIndex();
    const bool is_live = row < sweep.layer.rows;
    const int count = is_live ? static_cast<int>(sweep.layer.classes) : 0;
    float* scores = tile + row * count;
    const int64_t label = is_live ? sweep.layer.labels[row] - sweep.first_class : 0;
    const float own = is_live ? sweep.label_scores[row] : 0;
    Best best{-INFINITY, 0};
    int32_t ahead = 0;
    for (int i = LaneIndex(); i < count; i += kWarpLanes) {
      if (scores[i] > best.score) best = {scores[i], i};
      ahead += scores[i] > own || (scores[i] == own && i < label) ? 1 : 0;
    }
    best = MergeLanes(best, 1, kWarpLanes, [](Best a, Best b) {
      return b.score > a.score || (b.score == a.score && b.place < a.place) ? b : a;
    });
    float others = 0;
    for (int i = LaneIndex(); i < count; i += kWarpLanes)
      others += scores[i] = i == label ? 0 : ExpOrZero(scores[i] - ShiftFor(best.score));
    const BlockFacts facts{best.score, SumOfLanes(others), SumOfLanes(ahead),
                           static_cast<int32_t>(sweep.first_class + best.place)};
    if (is_live && LaneIndex() == 0) sweep.facts[row] = facts;
  }
};

struct TakeClasses {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;

  ClassSweep sweep;
  float* tile;

  __device__ __forceinline__ void operator()(int64_t block) const {
    const LayerPart& layer = sweep.layer;
    const int64_t line = block * kWarps + WarpIndex();
    const bool is_live = line < layer.classes;
    const int64_t number = is_live ? sweep.numbers[line] : 0;
    const float bias = is_live && layer.bias != nullptr ? layer.bias[line] : 0;
    float* scores = tile + line * layer.rows;
    float sum = 0;
    for (int64_t row = LaneIndex(); is_live && row < layer.rows; row += kWarpLanes) {
      sum += scores[row] =
          layer.labels[row] == number
              ? sweep.of_labels[row]
              : ExpOrZero(scores[row] + bias - sweep.shifts[row]) * sweep.scales[row];
    }
    sum = SumOfLanes(sum);
    if (is_live && LaneIndex() == 0) sweep.out[line * (layer.depth + 1) + layer.depth] = sum;
  }
};

}  // namespace

template void ForEachOnGpu(Stream&, int64_t, const FoldWeights&);
template void ForEachOnGpu(Stream&, int64_t, const FoldFacts&);

void SweepRowsOnGpu(Stream& stream, const RowSweep& sweep, float* scores, std::byte* ends) {
  const LayerPart& layer = sweep.layer;
  const int64_t depth = layer.depth;
  Multiply(stream,
           FloatProduct(layer.data, layer.rows, depth, depth, layer.weight, layer.classes, depth, 1,
                        layer.bias),
           FloatOutput(scores, layer.classes), nullptr);
  LaunchBlocks(stream, CeilDiv<int64_t>(layer.rows, kWarps), TakeScores{sweep, scores});
  Multiply(
      stream,
      FloatProduct(scores, layer.rows, layer.classes, layer.classes, layer.weight, depth, 1, depth),
      FloatOutput(sweep.weights, depth), ends);
}

void SweepClassesOnGpu(Stream& stream, const ClassSweep& sweep, float* scores) {
  const LayerPart& layer = sweep.layer;
  const int64_t depth = layer.depth;
  Multiply(
      stream,
      FloatProduct(layer.weight, layer.classes, depth, depth, layer.data, layer.rows, depth, 1),
      FloatOutput(scores, layer.rows), nullptr);
  LaunchBlocks(stream, CeilDiv<int64_t>(layer.classes, kWarps), TakeClasses{sweep, scores});
  if (!sweep.wants_weights) return;
  Multiply(stream,
           FloatProduct(scores, layer.classes, layer.rows, layer.rows, layer.data, depth, 1, depth),
           FloatOutput(sweep.out, depth + 1), nullptr);
}

}  // namespace mxpool
