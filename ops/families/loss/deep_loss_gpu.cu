// The sweeps of a layer that is too deep for the fused kernels. A tile of scores passes through
// memory between two plain products, and one warp turns each of its lines into factors.
#include "ops/families/linear/tensor_cores.cuh"
#include "ops/families/loss/factors.cuh"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

// A line of scores and of factors for each owned line. Factors in float32 overwrite their scores.
struct DeepTile {
  static constexpr int kWarps = kBlockThreads / kWarpLanes;

  // Every line starts on a sector.
  static int64_t Stride(int64_t passing) { return RoundUp<int64_t>(passing, 16); }
  static size_t ScoreBytes(int64_t owned, int64_t passing) {
    return owned * Stride(passing) * sizeof(float);
  }
  static size_t FactorBytes(DType dtype, int64_t owned, int64_t passing) {
    return dtype == DType::kFloat32 ? 0 : owned * Stride(passing) * SizeOf(dtype);
  }
  // Unless the layer is very deep, the second product has few results, and its chains run side by
  // side.
  static size_t EndsBytes(DType dtype, int64_t owned, int64_t passing, int64_t depth) {
    const int64_t chains = CeilDiv(passing, ChainLength(Context::Gpu(0), dtype));
    constexpr int64_t kShallow = 512;
    return chains > 1 && depth <= kShallow ? chains * owned * depth * sizeof(float) : 0;
  }

  static DeepTile Take(DType dtype, int64_t owned, int64_t passing, Workspace& workspace) {
    auto* scores = workspace.Take(ScoreBytes(owned, passing));
    const size_t bytes = FactorBytes(dtype, owned, passing);
    return {reinterpret_cast<float*>(scores), bytes > 0 ? workspace.Take(bytes) : scores,
            Stride(passing)};
  }

  float* scores;
  std::byte* factors;
  int64_t stride;
};

template <typename T>
struct TakeScores {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;

  RowSweep sweep;
  DeepTile tile;

  struct Best {
    float score;
    int32_t place;
  };

  __device__ __forceinline__ void operator()(int64_t block) const {
    const LayerPart& layer = sweep.layer;
    const int64_t row = block * DeepTile::kWarps + WarpIndex();
    if (row >= layer.rows) return;
    const int count = static_cast<int>(layer.classes);
    const float* scores = tile.scores + row * tile.stride;
    T* factors = reinterpret_cast<T*>(tile.factors) + row * tile.stride;
    const int64_t label = layer.labels[row] - sweep.first_class;
    const auto score_at = [&](int i) {
      const float sum = scores[i] + (layer.bias != nullptr ? layer.bias[i] : 0);
      return i == label ? -INFINITY : (layer.cap.is_set() ? layer.cap(sum) : sum);
    };
    const bool is_uniform = sweep.mode == RowMode::kUniform;
    const float own = sweep.label_scores[row];
    Best best{is_uniform ? 0 : -FLT_MAX, 0};
    int32_t ahead = 0;
#pragma unroll 4
    for (int i = LaneIndex(); i < (is_uniform ? 0 : count); i += kWarpLanes) {
      const float score = score_at(i);
      if (score > best.score) best = {score, i};
      ahead += score > own || (score == own && i < label) ? 1 : 0;
    }
    best = MergeLanes(best, 1, kWarpLanes, [](Best a, Best b) {
      return b.score > a.score || (b.score == a.score && b.place < a.place) ? b : a;
    });
    float others = 0;
#pragma unroll 4
    for (int i = LaneIndex(); i < count; i += kWarpLanes) {
      const float score = score_at(i);
      const float exp = is_uniform ? 1 : QuickExp(score - best.score);
      others += !is_uniform ? exp : (i != label ? score : 0);
      factors[i] = RoundedTo<T>(exp * (layer.cap.is_set() ? layer.cap.Slope(score) : 1) *
                                LiftFor<T>(nullptr));
    }
    const BlockFacts facts{best.score, MergeLanes(others, 1, kWarpLanes, Plus{}),
                           MergeLanes(ahead, 1, kWarpLanes, Plus{}),
                           static_cast<int32_t>(sweep.first_class + best.place)};
    if (LaneIndex() == 0) sweep.facts[row] = facts;
  }
};

template <typename T>
struct TakeClasses {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;

  ClassSweep sweep;
  DeepTile tile;

  __device__ __forceinline__ void operator()(int64_t block) const {
    const LayerPart& layer = sweep.layer;
    const int64_t line = block * DeepTile::kWarps + WarpIndex();
    if (line >= layer.classes) return;
    const int64_t number = sweep.numbers[line];
    const float bias = layer.bias != nullptr ? layer.bias[line] : 0;
    const float lift = LiftFor<T>(sweep.bound);
    const float* scores = tile.scores + line * tile.stride;
    T* factors = reinterpret_cast<T*>(tile.factors) + line * tile.stride;
    float sum = 0;
#pragma unroll 4
    for (int row = LaneIndex(); row < layer.rows; row += kWarpLanes) {
      const float score = layer.cap.is_set() ? layer.cap(scores[row] + bias) : scores[row] + bias;
      const auto terms = Vector<float>::Load(reinterpret_cast<const float*>(sweep.terms + row));
      const float gradient = GradientOf(score, terms, layer.labels[row] == number) *
                             (layer.cap.is_set() ? layer.cap.Slope(score) : 1);
      sum += gradient;
      factors[row] = RoundedTo<T>(gradient * lift);
    }
    sum = MergeLanes(sum, 1, kWarpLanes, Plus{});
    if (sweep.of_bias != nullptr && LaneIndex() == 0)
      sweep.of_bias[line] = sweep.accumulates ? sweep.of_bias[line] + sum : sum;
  }
};

struct DropLift {
  float* sums;
  const float* bound;

  __device__ __forceinline__ void operator()(int64_t i) const { sums[i] /= LiftFor<Half>(bound); }
};

// Scores `own` against `passing`, calls take(zero, tile), and multiplies its factors by `passing`.
template <typename Take>
void SweepTile(const LayerPart& layer, const FloatLines& own, int64_t owned,
               const FloatLines& passing, int64_t count, const ProductOutput& out,
               Workspace workspace, const Take& take) {
  Stream& stream = workspace.stream();
  const DeepTile tile = DeepTile::Take(layer.dtype, owned, count, workspace);
  const int64_t depth = layer.depth;
  const auto multiply = [&](ProductTask task, const ProductOutput& results, std::byte* ends) {
    task.SetOperandType(layer.dtype);
    task.chain_length = ChainLength(stream.context(), layer.dtype);
    Multiply(stream, task, results, ends);
  };
  multiply({{},
            1,
            owned,
            count,
            depth,
            own.values,
            own.stride,
            passing.values,
            0,
            passing.stride,
            1,
            nullptr},
           {reinterpret_cast<std::byte*>(tile.scores), tile.stride, false}, nullptr);
  if (layer.dtype == DType::kFloat32) {
    take(float{}, tile);
  } else {
    VisitNarrow(own.format, [&](auto zero) { take(zero, tile); });
  }
  if (out.values == nullptr) return;
  const size_t ends = DeepTile::EndsBytes(layer.dtype, owned, count, depth);
  multiply({{},
            1,
            owned,
            depth,
            count,
            tile.factors,
            tile.stride,
            passing.values,
            0,
            1,
            passing.stride,
            nullptr},
           out, ends > 0 ? workspace.Take(ends) : nullptr);
}

}  // namespace

template void ForEachOnGpu(Stream&, int64_t, const FoldWeights&);
template void ForEachOnGpu(Stream&, int64_t, const FoldFacts&);

Scratch SweepScratchOnGpu(DType dtype, int64_t owned, int64_t passing, int64_t depth) {
  if (IsFusedOnGpu(dtype, depth)) return {};
  passing = std::min(passing, kClassBlock);
  return Scratch::Local(DeepTile::ScoreBytes(owned, passing)) +
         Scratch::Local(DeepTile::FactorBytes(dtype, owned, passing)) +
         Scratch::Local(DeepTile::EndsBytes(dtype, owned, passing, depth));
}

void SweepRowsOnGpu(const RowSweep& sweep, Workspace workspace) {
  const LayerPart& layer = sweep.layer;
  Stream& stream = workspace.stream();
  if (IsFusedOnGpu(layer.dtype, layer.depth)) return FuseRowsOnGpu(stream, sweep);
  SweepTile(layer, layer.data, layer.rows, layer.weight, layer.classes,
            {reinterpret_cast<std::byte*>(sweep.weights), layer.depth, false}, workspace,
            [&](auto zero, const DeepTile& tile) {
              LaunchBlocks(stream, CeilDiv<int64_t>(layer.rows, DeepTile::kWarps),
                           TakeScores<decltype(zero)>{sweep, tile});
            });
  if (layer.dtype == DType::kFloat16 && sweep.weights != nullptr)
    ForEachOnGpu(stream, layer.rows * layer.depth, DropLift{sweep.weights, nullptr});
}

void SweepClassesOnGpu(const ClassSweep& sweep, Workspace workspace) {
  const LayerPart& layer = sweep.layer;
  Stream& stream = workspace.stream();
  if (IsFusedOnGpu(layer.dtype, layer.depth)) return FuseClassesOnGpu(stream, sweep);
  for (int64_t first = 0; first < layer.rows; first += kClassBlock) {
    const ClassSweep part = sweep.Rows(first, std::min(kClassBlock, layer.rows - first));
    SweepTile(layer, layer.weight, layer.classes, part.layer.data, part.layer.rows,
              {reinterpret_cast<std::byte*>(sweep.of_weight), layer.depth, part.accumulates},
              workspace, [&](auto zero, const DeepTile& tile) {
                LaunchBlocks(stream, CeilDiv<int64_t>(layer.classes, DeepTile::kWarps),
                             TakeClasses<decltype(zero)>{part, tile});
              });
  }
  if (layer.dtype == DType::kFloat16 && sweep.of_weight != nullptr)
    ForEachOnGpu(stream, layer.classes * layer.depth, DropLift{sweep.of_weight, sweep.bound});
}

}  // namespace mxpool
