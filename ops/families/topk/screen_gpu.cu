// Bounds a product's scores from its operands rounded to bfloat16, on tensor cores.
// docs/internals/bounds.md derives the bound. For ascending order everything is negated, so here
// the best is the largest.
#include <algorithm>

#include "ops/families/topk/screen_rounding.cuh"
#include "ops/families/topk/trade.cuh"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/ptx.cuh"

namespace mxpool {
namespace screen {
namespace {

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
    return (size_t{1} * strips * steps + 1) * kStripStep * sizeof(uint4);
  }
  size_t bytes() const { return fragment_bytes() + sizeof(Lengths) * strips * kStripRows; }

  __device__ __forceinline__ uint4* At(int strip, int step) const {
    return fragments + (int64_t{strip} * steps + step) * kStripStep + LaneIndex();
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
      const Lengths row = rounder.Finish(own).Roots();
      if (LaneIndex() % kQuad != 0) continue;
      queries.factors[strip * kStripRows + own * 8 + QuadIndex()] = {
          kMargin * (row.lost + summing * row.whole), kMargin * (row.whole + row.lost)};
    }
  }
};

// A warp's sums for a strip of queries and a group of items.
struct Sums {
  float values[2][2 * kGroupFragments][4] = {};

  // `items` points to this lane's share of the step.
  __device__ __forceinline__ void AddStep(const uint4 (&halves)[2], const uint4* items) {
#pragma unroll
    for (int i = 0; i < kGroupFragments; ++i) {
      const uint4 fragment = items[i * kWarpLanes];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        MultiplyTiles(values[half][2 * i], halves[half], fragment.x, fragment.y);
        MultiplyTiles(values[half][2 * i + 1], halves[half], fragment.z, fragment.w);
      }
    }
  }
};

// What a group's bounds need beside its sums, in shared memory.
struct GroupFacts {
  struct alignas(8) TwoBiases {
    float values[2];
  };

  TwoBiases biases[2 * kGroupFragments][kQuad];  // in the order of the sums
  Lengths longest[kGroupStrips];

  __device__ __forceinline__ void SetBias(int item, float bias) {
    biases[item % kStripRows / 2][item / kStripRows].values[item % 2] = bias;
  }
};

// What both forms of the screen know, and how they turn sums into bounds.
struct ScreenTask {
  static constexpr int kOwnParts = kGroupParts / kQuad;

  ProductTask product;
  Queries queries;
  Order order;
  Bounds<float> bounds;
  int64_t groups;

  __device__ __forceinline__ float BiasOf(int64_t column) const {
    if (column >= product.columns) return -INFINITY;
    const float* biases = Operands<float>::Of(product).bias;
    const float bias = biases != nullptr ? biases[column] : 0;
    return order.ascending ? -bias : bias;
  }

  __device__ __forceinline__ StripRounder RounderOfItems(int64_t strip) const {
    const auto operands = Operands<float>::Of(product);
    return {operands.right, strip * kStripRows, product.columns, operands.depth};
  }

  // A quad of lanes holds the sums of four rows, 8 apart. Each lane bounds the group for one of
  // those rows, and its own parts for all four.
  __device__ __forceinline__ void WriteBounds(int strip, int64_t group, const Sums& sums,
                                              const GroupFacts& facts) const {
    const int member = LaneIndex() % kQuad;
    const int64_t first_row = int64_t{strip} * kStripRows + QuadIndex();
    const int64_t own_row = first_row + member * 8;
    const Lengths factors = queries.factors[own_row];
    float parts[kQuad][kOwnParts];
    FindBestOfParts(sums, facts, parts);
    const auto of_row = [&](int row) {
      return Larger(Larger(parts[row][0], parts[row][1]), Larger(parts[row][2], parts[row][3]));
    };
    const float best =
        TradeLarger(TradeLarger(of_row(0), of_row(1), 1), TradeLarger(of_row(2), of_row(3), 1), 2);
    Lengths item = facts.longest[0];
#pragma unroll
    for (int i = 1; i < kGroupStrips; ++i) item = Longer(item, facts.longest[i]);
    const float bound = IsNan(factors.whole)
                            ? NAN
                            : AddSlack(best, factors.whole * item.whole + factors.lost * item.lost);
    if (own_row < product.rows)
      bounds.of_groups[own_row * groups + group] = order.ascending ? -bound : bound;
    if (bounds.gaps == nullptr) return;

    float best_of[kQuad];
    float bound_of[kQuad];
    ShareInQuad(best, best_of);
    ShareInQuad(bound, bound_of);
    auto* words = reinterpret_cast<unsigned*>(bounds.gaps) + member;
#pragma unroll
    for (int row = 0; row < kQuad; ++row) {
      const GapCode code(bound_of[row]);
      unsigned word = 0;
#pragma unroll
      for (int i = 0; i < kOwnParts; ++i) word |= code.Encode(best_of[row], parts[row][i]) << 8 * i;
      if (first_row + row * 8 < product.rows)
        words[((first_row + row * 8) * groups + group) * kQuad] = word;
    }
  }

  __device__ __forceinline__ static void FindBestOfParts(const Sums& sums, const GroupFacts& facts,
                                                         float (&parts)[kQuad][kOwnParts]) {
    constexpr int kTilesInPart = kBoundPart / 2;
#pragma unroll
    for (int tile = 0; tile < 2 * kGroupFragments; ++tile) {
      const GroupFacts::TwoBiases bias = facts.biases[tile][LaneIndex() % kQuad];
#pragma unroll
      for (int row = 0; row < kQuad; ++row) {
        const float* two = &sums.values[row / 2][tile][row % 2 * 2];
        float& best = parts[row][tile / kTilesInPart];
        if (tile % kTilesInPart == 0) best = -INFINITY;
        best = Larger(best, Larger(two[0] + bias.values[0], two[1] + bias.values[1]));
      }
    }
  }

  __device__ __forceinline__ static void ShareInQuad(float own, float (&all)[kQuad]) {
    const auto share = [](float value, int distance, float& lower, float& higher) {
      const float other = ShuffleXor(value, distance);
      const bool is_higher = (LaneIndex() & distance) != 0;
      lower = is_higher ? other : value;
      higher = is_higher ? value : other;
    };
    share(own, 2, all[0], all[2]);
    share(all[0], 1, all[0], all[1]);
    share(all[2], 1, all[2], all[3]);
  }

  __device__ __forceinline__ static float AddSlack(float best, float slack) {
    if (!(slack < INFINITY)) return INFINITY;
    if (slack == 0 || best == -INFINITY) return best;
    return best + (slack + std::fabs(best) * 0x1p-21F);  // adding the bias rounds too
  }
};

// A block rounds one group of items into shared memory, and every strip of queries meets it there.
// A group that is too deep for that comes in pieces, and then each warp can take only one strip.
struct Screen {
  static constexpr int kThreads = kGroupStrips * kWarpLanes;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kMostSteps = 24;  // 96 KiB, which a block can have on any GPU from sm_80 on

  ScreenTask task;

  static bool Suits(const Queries& queries) {
    return queries.steps <= kMostSteps || queries.strips <= kGroupStrips;
  }

  static size_t SharedBytes(int steps) {
    return sizeof(uint4) * kGroupStep * std::min(steps, kMostSteps);
  }

  __device__ __forceinline__ void operator()(int64_t group) const {
    __shared__ GroupFacts facts;
    auto* items = reinterpret_cast<uint4*>(DynamicShared());
    const Queries& queries = task.queries;
    const float bias = task.BiasOf(group * kBoundGroup + ThreadIndex());
    StripRounder rounder = task.RounderOfItems(group * kGroupStrips + WarpIndex());

    const int turns = CeilDiv(queries.strips, kGroupStrips);
    const int first_strip = WarpIndex() * turns;
    for (int strip = first_strip; strip < first_strip + turns; ++strip) {
      Sums sums;
      for (int first = 0; first < queries.steps; first += kMostSteps) {
        const int steps = AtMost(queries.steps - first, kMostSteps);
        if (strip == first_strip) {
          if (first > 0) __syncthreads();
          rounder.Round(first, first + steps, [&](int step, const Pairs& pairs) {
            StoreItems(pairs, WarpIndex(), items + (step - first) * kGroupStep);
          });
          const Lengths lengths = Longest(rounder);
          if (LaneIndex() == 0) facts.longest[WarpIndex()] = lengths;
          facts.SetBias(ThreadIndex(), bias);
          __syncthreads();
        }
        if (strip < queries.strips)
          Multiply(queries.At(strip, first), items + LaneIndex(), steps, sums);
      }
      if (strip >= queries.strips) return;
      task.WriteBounds(strip, group, sums, facts);
    }
  }

  __device__ __forceinline__ static Lengths Longest(const StripRounder& rounder) {
    Lengths longest = rounder.Finish(0).Roots();
#pragma unroll
    for (int own = 1; own < StripRounder::kOwn; ++own)
      longest = Longer(longest, rounder.Finish(own).Roots());
    return MergeLanes(longest, kQuad, kWarpLanes,
                      [](Lengths a, Lengths b) { return Longer(a, b); });
  }

  __device__ __forceinline__ static void Multiply(const uint4* rows, const uint4* items, int steps,
                                                  Sums& sums) {
    uint4 next[2] = {__ldg(rows), __ldg(rows + kWarpLanes)};
#pragma unroll 2
    for (int step = 0; step < steps; ++step) {
      const uint4 halves[2] = {next[0], next[1]};
      rows += kStripStep;
      next[0] = __ldg(rows);
      next[1] = __ldg(rows + kWarpLanes);
      sums.AddStep(halves, items + step * kGroupStep);
    }
  }
};

// Where Screen does not suit, some groups of items at a time are rounded into scratch.
struct RoundedItems {
  // Enough groups to fill a GPU a few times over, and few enough to stay in its cache.
  static constexpr size_t kAimedBytes = 24 * kMiB;

  uint4* fragments;  // (group, depth / 16, kGroupStep)
  Lengths* longest;  // of each strip
  int64_t first_group;

  static size_t BytesPerGroup(int steps) {
    return sizeof(uint4) * kGroupStep * steps + sizeof(Lengths) * kGroupStrips;
  }
};

// A block rounds a strip of items, and its warps share out the depth.
struct RoundItems {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kWarps = kThreads / kWarpLanes;

  ScreenTask task;
  RoundedItems items;

  __device__ __forceinline__ void operator()(int64_t strip) const {
    __shared__ Squares squares[kWarps][kStripRows];
    const int steps = task.queries.steps;
    uint4* group = items.fragments + strip / kGroupStrips * steps * kGroupStep;
    StripRounder rounder = task.RounderOfItems(items.first_group * kGroupStrips + strip);
    rounder.Round(steps * WarpIndex() / kWarps, steps * (WarpIndex() + 1) / kWarps,
                  [&](int step, const Pairs& pairs) {
                    StoreItems(pairs, static_cast<int>(strip % kGroupStrips),
                               group + step * kGroupStep);
                  });
#pragma unroll
    for (int own = 0; own < StripRounder::kOwn; ++own) {
      const Squares line = rounder.Finish(own);
      if (LaneIndex() % kQuad == 0) squares[WarpIndex()][own * 8 + QuadIndex()] = line;
    }
    __syncthreads();
    if (WarpIndex() > 0) return;
    Squares line = squares[0][LaneIndex()];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) line = line + squares[warp][LaneIndex()];
    const Lengths longest =
        MergeLanes(line.Roots(), 1, kWarpLanes, [](Lengths a, Lengths b) { return Longer(a, b); });
    if (LaneIndex() == 0) items.longest[strip] = longest;
  }
};

// A block multiplies a rounded group by a strip of queries for each warp. While it works on one
// stage of shared memory, the later stages are on their way.
struct DeepScreen {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 1;
  static constexpr int kWarps = kThreads / kWarpLanes;
  static constexpr int kStages = 4;
  static constexpr int kStageSteps = 2;
  static_assert(kThreads == kGroupStep);

  // A thread copies one uint4 of the items, and the two of the queries that it will itself read.
  struct Step {
    uint4 items[kGroupStep];
    uint4 halves[2][kThreads];
  };
  static constexpr size_t kSharedBytes = sizeof(Step) * kStages * kStageSteps;

  ScreenTask task;
  RoundedItems items;

  MXPOOL_HOST_DEVICE int blocks_per_group() const { return CeilDiv(task.queries.strips, kWarps); }

  // Blocks that follow each other share their group, which is then read from memory once.
  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ GroupFacts facts;
    auto* ring = reinterpret_cast<Step*>(DynamicShared());
    const Division place = Divide(block, blocks_per_group());
    const int64_t group = items.first_group + place.quotient;
    const int strip = static_cast<int>(place.remainder) * kWarps + WarpIndex();
    const bool has_strip = strip < task.queries.strips;
    const int steps = task.queries.steps;
    const int thread = ThreadIndex();
    const uint4* own_items = items.fragments + place.quotient * steps * kGroupStep + thread;
    const uint4* own_rows = task.queries.At(has_strip ? strip : 0, 0);
    const auto stage_of = [&](int first) {
      return ring + static_cast<unsigned>(first) % (kStages * kStageSteps);
    };
    const auto fetch = [&](int first) {
      Step* stage = stage_of(first);
#pragma unroll
      for (int i = 0; i < kStageSteps; ++i, own_items += kGroupStep, own_rows += kStripStep) {
        const bool exists = first + i < steps;
        CopyAsync(exists, &stage[i].items[thread], own_items);
        CopyAsync(exists && has_strip, &stage[i].halves[0][thread], own_rows);
        CopyAsync(exists && has_strip, &stage[i].halves[1][thread], own_rows + kWarpLanes);
      }
      CommitCopies();
    };

#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage * kStageSteps);
    if (thread < kBoundGroup) facts.SetBias(thread, task.BiasOf(group * kBoundGroup + thread));
    if (thread < kGroupStrips)
      facts.longest[thread] = items.longest[place.quotient * kGroupStrips + thread];
    Sums sums;
#pragma unroll 1
    for (int first = 0; first < steps; first += kStageSteps) {
      AwaitGroups<kStages - 2>();
      __syncthreads();  // this stage has arrived, and every warp is done with the one before
      fetch(first + (kStages - 1) * kStageSteps);
      if (!has_strip) continue;
      const auto add = [&](const Step& step) {
        const uint4 halves[2] = {step.halves[0][thread], step.halves[1][thread]};
        sums.AddStep(halves, step.items + LaneIndex());
      };
      // With no branch between its steps, a whole stage loads the second during the first.
      static_assert(kStageSteps == 2);
      if (first + 1 < steps) {
        add(stage_of(first)[0]);
        add(stage_of(first)[1]);
      } else {
        add(stage_of(first)[0]);
      }
    }
    if (has_strip) task.WriteBounds(strip, group, sums, facts);
  }
};

void ScreenDeeply(Stream& stream, const ScreenTask& task, std::byte* scratch, size_t bytes) {
  const int steps = task.queries.steps;
  const auto most = static_cast<int64_t>(bytes / RoundedItems::BytesPerGroup(steps));
  CHECK_GT(most, 0);
  auto* fragments = reinterpret_cast<uint4*>(scratch);
  auto* longest = reinterpret_cast<Lengths*>(fragments + most * steps * kGroupStep);
  for (int64_t first = 0; first < task.groups; first += most) {
    const int64_t groups = std::min(most, task.groups - first);
    const RoundedItems items{fragments, longest, first};
    LaunchBlocks(stream, groups * kGroupStrips, RoundItems{task, items});
    const DeepScreen multiply{task, items};
    LaunchBlocks(stream, groups * multiply.blocks_per_group(), multiply, DeepScreen::kSharedBytes);
  }
}

}  // namespace
}  // namespace screen

bool PrepareScreen(Stream& stream) {
  using screen::DeepScreen, screen::Screen;
  const CurrentDevice current(stream.context().id);
  cudaFuncAttributes attributes{};
  MXPOOL_CUDA(cudaFuncGetAttributes, &attributes, BlockKernel<Screen>);
  if (attributes.ptxVersion < 80) return false;
  MXPOOL_CUDA(cudaFuncSetAttribute, BlockKernel<Screen>,
              cudaFuncAttributeMaxDynamicSharedMemorySize,
              static_cast<int>(Screen::SharedBytes(Screen::kMostSteps)));
  MXPOOL_CUDA(cudaFuncSetAttribute, BlockKernel<DeepScreen>,
              cudaFuncAttributeMaxDynamicSharedMemorySize,
              static_cast<int>(DeepScreen::kSharedBytes));
  return true;
}

size_t ScreenScratchBytes(int64_t rows, int64_t columns, int64_t depth) {
  using screen::RoundedItems;
  const screen::Queries queries(rows, depth, nullptr);
  if (screen::Screen::Suits(queries)) return queries.bytes();
  const size_t group = RoundedItems::BytesPerGroup(queries.steps);
  const size_t most = CeilDiv(RoundedItems::kAimedBytes, group);
  return queries.bytes() + std::min<size_t>(BoundGroups(columns), most) * group;
}

void ScreenProduct(Stream& stream, const ProductTask& task, Order order, Bounds<float> bounds,
                   std::byte* scratch, size_t scratch_bytes) {
  using screen::Screen;
  const screen::Queries queries(task.rows, task.depth, scratch);
  LaunchBlocks(stream, queries.strips, screen::RoundQueries{task, queries, order});
  const screen::ScreenTask whole{task, queries, order, bounds, BoundGroups(task.columns)};
  if (!Screen::Suits(queries))
    return ScreenDeeply(stream, whole, scratch + queries.bytes(), scratch_bytes - queries.bytes());
  LaunchBlocks(stream, whole.groups, Screen{whole}, Screen::SharedBytes(queries.steps));
}

}  // namespace mxpool
