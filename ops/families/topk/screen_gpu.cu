// Bounds a product's scores from its operands rounded to bfloat16, on tensor cores. docs/gpu.md
// derives the bound. For ascending order everything is negated, so here the best is the largest.
#include "ops/families/linear/product_operands.cuh"
#include "ops/families/topk/bounds.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/ptx.cuh"

namespace mxpool {
namespace {

// A fragment is 16 lines by 16 steps of the depth, a uint4 in each lane. Lane 4g + t holds steps 4t
// to 4t + 3 of lines g and g + 8. The tensor cores expect the steps in another order. That is
// harmless, since both operands are permuted alike and the bound holds for any order of summing.
constexpr int kSide = 16;
constexpr int kQuad = 4;
// A warp multiplies a strip of rows by a whole group of items.
constexpr int kStripRows = 2 * kSide;
constexpr int kGroupFragments = kBoundGroup / kSide;

__device__ __forceinline__ int QuadIndex() { return LaneIndex() / kQuad; }
__device__ __forceinline__ float Larger(float a, float b) { return std::fmax(a, b); }

// Upper bounds on the length of a line, and on the length of what rounding took from it.
struct alignas(8) Lengths {
  float whole;
  float lost;
};

// Rounds a lane's part of one line, and measures it.
class LineRounder {
 public:
  __device__ __forceinline__ unsigned Round(float low, float high) {
    const unsigned pair = PackBfloat16(low, high);
    Measure(low, BitCast<float>(pair << 16));
    Measure(high, BitCast<float>(pair & 0xFFFF0000U));
    return pair;
  }

  // The lengths are zero only for a line of zeros, whose scores are exact. They are infinite for a
  // line so long that a sum could overflow. They are NaN for a line with a NaN, all of whose scores
  // are NaN.
  __device__ __forceinline__ Lengths Finish() const {
    constexpr float kUnderflow = 0x1p-100F;
    constexpr float kOverflow = 0x1p100F;
    const auto add = [](float a, float b) { return a + b; };
    const float floor = (bits_ << 1) != 0 ? kUnderflow : 0;
    const float whole = MergeLanes(whole_ + floor, 1, kQuad, add);
    const float lost = MergeLanes(lost_ + floor, 1, kQuad, add);
    if (whole >= kOverflow) return {INFINITY, INFINITY};
    return {std::sqrt(whole), std::sqrt(lost)};
  }

 private:
  __device__ __forceinline__ void Measure(float value, float rounded) {
    whole_ = std::fma(value, value, whole_);
    lost_ = std::fma(value - rounded, value - rounded, lost_);
    bits_ |= BitCast<unsigned>(value);
  }

  float whole_ = 0;
  float lost_ = 0;
  unsigned bits_ = 0;
};

// Rounds a warp's 32 lines of one operand, into two fragments for each 16 steps of the depth.
class StripRounder {
 public:
  static constexpr int kOwn = kStripRows / 8;

  __device__ __forceinline__ StripRounder(const Lines<float>& lines, int64_t first, int64_t end,
                                          int depth)
      : lines_(lines.From(first + QuadIndex(), 0)),
        count_(AtMost(end - first, kStripRows) - QuadIndex()),
        depth_(depth),
        in_vectors_(lines.InVectors(depth)) {}

  // Calls keep(fragment's number along the depth, pairs), with two pairs for each of a lane's
  // lines.
  template <typename Keep>
  __device__ __forceinline__ void Round(int first, int end, const Keep& keep) {
    if (in_vectors_) {
      return RoundBy<4>(first, end, keep,
                        [](const float* line, int k) { return Vector<float>::Load(line + k); });
    }
    RoundBy<1>(first, end, keep, [&](const float* line, int k) {
      Vector<float> four;
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        four.values[i] = k + i < depth_ ? line[(k + i) * lines_.depth_stride] : 0;
      return four;
    });
  }

  __device__ __forceinline__ Lengths Finish(int own) const { return rounders_[own].Finish(); }

 private:
  template <int kInFlight, typename Keep, typename Load>
  __device__ __forceinline__ void RoundBy(int first, int end, const Keep& keep, const Load& load) {
#pragma unroll 1
    for (; first < end; first += kInFlight) {
      Vector<float> fours[kInFlight][kOwn];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int k = (first + i) * kSide + LaneIndex() % kQuad * kQuad;
#pragma unroll
        for (int own = 0; own < kOwn; ++own) {
          const bool exists = own * 8 < count_ && k < depth_;
          fours[i][own] = exists ? load(lines_.At(own * 8, 0), k) : Vector<float>{};
        }
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= end) break;
        unsigned pairs[kOwn][2];
#pragma unroll
        for (int own = 0; own < kOwn; ++own) {
          const float* four = fours[i][own].values;
          pairs[own][0] = rounders_[own].Round(four[0], four[1]);
          pairs[own][1] = rounders_[own].Round(four[2], four[3]);
        }
        keep(first + i, pairs);
      }
    }
  }

  Lines<float> lines_;
  int count_;
  int depth_;
  bool in_vectors_;
  LineRounder rounders_[kOwn];
};

using Pairs = unsigned[StripRounder::kOwn][2];

// The rounded queries, in scratch.
struct Queries {
  uint4* fragments;  // (strip, depth / 16, 2, lane), and a spare step that is loaded but unused
  Lengths* factors;  // a row's slack is whole * item.whole + lost * item.lost
  int strips;
  int steps;

  Queries(int64_t rows, int64_t depth, std::byte* scratch)
      : strips(static_cast<int>(CeilDiv<int64_t>(rows, kStripRows))),
        steps(static_cast<int>(CeilDiv<int64_t>(depth, kSide))) {
    fragments = reinterpret_cast<uint4*>(scratch);
    factors = static_cast<Lengths*>(PointerTo(AddressOf(scratch) + fragment_bytes()));
  }

  size_t fragment_bytes() const {
    return (size_t{1} * strips * steps + 1) * 2 * kWarpLanes * sizeof(uint4);
  }
  size_t bytes() const { return fragment_bytes() + sizeof(Lengths) * strips * kStripRows; }

  __device__ __forceinline__ uint4* At(int strip, int step) const {
    return fragments + (int64_t{strip} * steps + step) * 2 * kWarpLanes + LaneIndex();
  }
};

struct RoundQueries {
  static constexpr int kThreads = kWarpLanes;
  static constexpr int kBlocksPerSm = 2;

  ProductTask task;
  Queries queries;
  Order order;

  __device__ __forceinline__ void operator()(int64_t strip) const {
    const auto operands = Operands<float>::Of(task);
    const unsigned signs = order.ascending ? 0x80008000U : 0;
    StripRounder rounder(operands.left, strip * kStripRows, task.rows, operands.depth);
    rounder.Round(0, queries.steps, [&](int step, const Pairs& pairs) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto& upper = pairs[2 * half];
        const auto& lower = pairs[2 * half + 1];
        queries.At(static_cast<int>(strip), step)[half * kWarpLanes] =
            make_uint4(upper[0] ^ signs, lower[0] ^ signs, upper[1] ^ signs, lower[1] ^ signs);
      }
    });
    if (strip == 0) {
      uint4* spare = queries.At(queries.strips, 0);
      spare[0] = spare[kWarpLanes] = make_uint4(0, 0, 0, 0);
    }
    constexpr float kMargin = 1.01F;  // for the rounding of the lengths and of the slack
    const float summing = static_cast<float>(operands.depth + kSide) * 0x1p-21F;
#pragma unroll
    for (int own = 0; own < StripRounder::kOwn; ++own) {
      const Lengths row = rounder.Finish(own);
      if (LaneIndex() % kQuad != 0) continue;
      queries.factors[strip * kStripRows + own * 8 + QuadIndex()] = {
          kMargin * (row.lost + summing * row.whole), kMargin * (row.whole + row.lost)};
    }
  }
};

// A block rounds one group of items into shared memory, and every strip of queries meets it there.
// If the group is too deep for that, it comes in parts, and each warp takes a single strip.
struct Screen {
  static constexpr int kWarps = kBoundGroup / kStripRows;
  static constexpr int kThreads = kWarps * kWarpLanes;
  static constexpr int kBlocksPerSm = 2;
  static constexpr size_t kStepBytes = sizeof(uint4) * kGroupFragments * kWarpLanes;
  static constexpr int kMostSteps = 24;  // 96 KiB, which a block can have on any GPU from sm_80 on

  using Sums = float[2][2 * kGroupFragments][4];
  struct alignas(8) TwoBiases {
    float values[2];
  };

  ProductTask task;
  Queries queries;
  Order order;
  float* bounds;
  int64_t groups;
  int strips_per_warp;
  int blocks_per_group;

  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ TwoBiases biases[kBoundGroup / 2];
    __shared__ Lengths longest[kWarps];
    auto* items = reinterpret_cast<uint4*>(DynamicShared()) + LaneIndex();
    const auto [group, part] = Divide(block, blocks_per_group);
    const auto operands = Operands<float>::Of(task);
    const int64_t column = group * kBoundGroup + ThreadIndex();
    const float bias =
        operands.bias != nullptr && column < task.columns ? operands.bias[column] : 0;
    StripRounder rounder(operands.right, column - LaneIndex(), task.columns, operands.depth);

    const int first_strip = static_cast<int>(part * kWarps + WarpIndex()) * strips_per_warp;
    for (int strip = first_strip; strip < first_strip + strips_per_warp; ++strip) {
      Sums sums = {};
      for (int first = 0; first < queries.steps; first += kMostSteps) {
        const int steps = AtMost(queries.steps - first, kMostSteps);
        if (strip == first_strip) {
          if (first > 0) __syncthreads();
          rounder.Round(first, first + steps, [&](int step, const Pairs& pairs) {
            uint4* own = items + ((step - first) * kGroupFragments + 2 * WarpIndex()) * kWarpLanes;
            own[0] = make_uint4(pairs[0][0], pairs[0][1], pairs[1][0], pairs[1][1]);
            own[kWarpLanes] = make_uint4(pairs[2][0], pairs[2][1], pairs[3][0], pairs[3][1]);
          });
          const Lengths lengths = Longest(rounder);
          if (LaneIndex() == 0) longest[WarpIndex()] = lengths;
          biases[ThreadIndex() / 2].values[ThreadIndex() % 2] = column >= task.columns ? -INFINITY
                                                                : order.ascending      ? -bias
                                                                                       : bias;
          __syncthreads();
        }
        if (strip < queries.strips) Multiply(queries.At(strip, first), items, steps, sums);
      }
      if (strip >= queries.strips) return;

      const int64_t row = int64_t{strip} * kStripRows + LaneIndex() % kQuad * 8 + QuadIndex();
      const Lengths factors = queries.factors[row];
      const float best = BestOfOwnRow(sums, biases);
      Lengths item = longest[0];
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) item = Longer(item, longest[warp]);
      const float bound =
          IsNan(factors.whole)
              ? NAN
              : AddSlack(best, factors.whole * item.whole + factors.lost * item.lost);
      if (row < task.rows) bounds[row * groups + group] = order.ascending ? -bound : bound;
    }
  }

  __device__ __forceinline__ static Lengths Longer(Lengths a, Lengths b) {
    return {Larger(a.whole, b.whole), Larger(a.lost, b.lost)};
  }

  __device__ __forceinline__ static Lengths Longest(const StripRounder& rounder) {
    Lengths longest = rounder.Finish(0);
#pragma unroll
    for (int own = 1; own < StripRounder::kOwn; ++own)
      longest = Longer(longest, rounder.Finish(own));
    return MergeLanes(longest, kQuad, kWarpLanes,
                      [](Lengths a, Lengths b) { return Longer(a, b); });
  }

  __device__ __forceinline__ static void Multiply(const uint4* rows, const uint4* items, int steps,
                                                  Sums& sums) {
    uint4 next[2] = {__ldg(rows), __ldg(rows + kWarpLanes)};
#pragma unroll 2
    for (int step = 0; step < steps; ++step) {
      const uint4 halves[2] = {next[0], next[1]};
      rows += 2 * kWarpLanes;
      next[0] = __ldg(rows);
      next[1] = __ldg(rows + kWarpLanes);
#pragma unroll
      for (int i = 0; i < kGroupFragments; ++i) {
        const uint4 fragment = items[(step * kGroupFragments + i) * kWarpLanes];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          MultiplyTiles(sums[half][2 * i], halves[half], fragment.x, fragment.y);
          MultiplyTiles(sums[half][2 * i + 1], halves[half], fragment.z, fragment.w);
        }
      }
    }
  }

  // A quad of lanes holds the sums of four rows, 8 apart. Each lane returns one row's best score.
  __device__ __forceinline__ static float BestOfOwnRow(const Sums& sums, const TwoBiases* biases) {
    float best[kQuad] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < 2 * kGroupFragments; ++i) {
      const TwoBiases bias = biases[i * kQuad + LaneIndex() % kQuad];
#pragma unroll
      for (int row = 0; row < kQuad; ++row) {
        const float* two = &sums[row / 2][i][row % 2 * 2];
        best[row] = Larger(best[row], Larger(two[0] + bias.values[0], two[1] + bias.values[1]));
      }
    }
    const auto trade = [](float first, float second, int distance) {
      const bool keeps_second = (LaneIndex() & distance) != 0;
      return Larger(keeps_second ? second : first,
                    ShuffleXor(keeps_second ? first : second, distance));
    };
    return trade(trade(best[0], best[1], 1), trade(best[2], best[3], 1), 2);
  }

  __device__ __forceinline__ static float AddSlack(float best, float slack) {
    if (!(slack < INFINITY)) return INFINITY;
    if (slack == 0 || best == -INFINITY) return best;
    return best + (slack + std::fabs(best) * 0x1p-21F);  // adding the bias rounds too
  }
};

}  // namespace

bool PrepareScreen(Stream& stream) {
  const CurrentDevice current(stream.context().id);
  cudaFuncAttributes attributes{};
  MXPOOL_CUDA(cudaFuncGetAttributes, &attributes, BlockKernel<Screen>);
  if (attributes.ptxVersion < 80) return false;
  MXPOOL_CUDA(cudaFuncSetAttribute, BlockKernel<Screen>,
              cudaFuncAttributeMaxDynamicSharedMemorySize,
              static_cast<int>(Screen::kMostSteps * Screen::kStepBytes));
  return true;
}

size_t ScreenScratchBytes(int64_t rows, int64_t depth) {
  return Queries(rows, depth, nullptr).bytes();
}

void ScreenProduct(Stream& stream, const ProductTask& task, Order order, float* bounds,
                   std::byte* scratch) {
  const Queries queries(task.rows, task.depth, scratch);
  LaunchBlocks(stream, queries.strips, RoundQueries{task, queries, order});
  const int turns = CeilDiv(queries.strips, Screen::kWarps);
  const bool fits = queries.steps <= Screen::kMostSteps;
  const Screen screen{
      task, queries, order, bounds, BoundGroups(task.columns), fits ? turns : 1, fits ? 1 : turns};
  LaunchBlocks(stream, screen.groups * screen.blocks_per_group, screen,
               std::min(queries.steps, Screen::kMostSteps) * Screen::kStepBytes);
}

}  // namespace mxpool
