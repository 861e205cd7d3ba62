// Exact bounds: each group's best score.
#include "ops/families/linear/thin_product.cuh"
#include "ops/families/linear/tiled_product.cuh"
#include "ops/families/reduce/exp_sum.cuh"
#include "ops/families/topk/bounds.h"
#include "ops/families/topk/trade.cuh"

namespace mxpool {
namespace {

// NaN loses to every number.
template <typename T>
__device__ __forceinline__ T BestOfGroup(const T (&scores)[Team::kOwn], Order order) {
  if constexpr (std::is_integral_v<T>) {
    return Team::Fold(scores, [&](T a, T b) { return (b < a) == order.ascending ? b : a; });
  } else {
    if (order.ascending) return Team::Fold(scores, [](T a, T b) { return std::fmin(a, b); });
    return Team::Fold(scores, [](T a, T b) { return std::fmax(a, b); });
  }
}

static_assert(kGroupParts == Team::kMembers && kBoundPart == Team::kOwn);

// Eight members hold a part between them, one score each. They trade scores until each member has
// the largest of one part, which is this one.
__device__ __forceinline__ int OwnPart() {
  return Team::Member() % kBoundPart * 2 + Team::Member() / kBoundPart;
}

__device__ __forceinline__ float BestOfOwnPart(const float (&scores)[Team::kOwn], Order order) {
  const float sign = order.ascending ? -1 : 1;
  const auto pair = [&](int i) { return TradeLarger(sign * scores[i], sign * scores[i + 1], 2); };
  return sign * TradeLarger(TradeLarger(pair(0), pair(2), 4), TradeLarger(pair(4), pair(6), 4), 8);
}

template <typename T>
struct BoundStored {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kTeams = kThreads / Team::kMembers;

  int64_t rows;
  ScoreBlock block;
  Order order;
  T* bounds;

  __device__ __forceinline__ void operator()(int64_t thread_block) const {
    const int64_t i = thread_block * kTeams + Team::Number();
    const RowGroup group(i, rows, block.columns);
    const T* scores =
        reinterpret_cast<const T*>(block.values) + group.row * block.row_stride + group.first;
    T own[Team::kOwn];
    Team::Load(scores, group.count, group.count > 0 && group.count < Team::kGroup ? *scores : T{},
               own);
    const T best = BestOfGroup(own, order);
    if (group.count > 0 && Team::Member() == 0) bounds[i] = best;
  }
};

// A sink for a product: writes the bounds, and a softmax's partial sums if wanted.
struct KeepBounds {
  Order order;
  Bounds<float> bounds;
  int64_t groups;
  ExpSumTask sums;  // its partials may be null

  __device__ __forceinline__ void Take(int64_t row, int64_t column, float (&scores)[Team::kOwn],
                                       int count) const {
    const auto pad = [&](float padding) {
      if (count == Team::kGroup) return;
#pragma unroll
      for (int i = 0; i < Team::kOwn; ++i) scores[i] = Team::Place(i) < count ? scores[i] : padding;
    };
    const bool writes = count > 0 && Team::Member() == 0;
    const auto group = static_cast<int64_t>(static_cast<uint64_t>(column) / Team::kGroup);
    float best = 0;
    if (sums.partials != nullptr) {
      pad(-INFINITY);
      const ExpSum sum = SumGroup(scores);
      if (writes) sums.partials[row * sums.partials_stride + group] = sum;
      best = sum.largest;
    }
    if (sums.partials == nullptr || order.ascending) {
      pad(NAN);
      best = BestOfGroup(scores, order);
    }
    if (writes) bounds.of_groups[row * groups + group] = best;
    if (bounds.gaps == nullptr) return;
    const unsigned gap = GapCode(best).Encode(best, BestOfOwnPart(scores, order));
    if (count > 0) bounds.gaps[(row * groups + group) * kGroupParts + OwnPart()] = gap;
  }
};

// A block takes two groups of columns, and kFew rows. Each warp then passes one row's scores to the
// sink.
template <int kFew>
struct BoundThinProduct {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;

  ProductTask task;
  KeepBounds sink;

  MXPOOL_HOST_DEVICE int64_t row_parts() const { return CeilDiv<int64_t>(task.rows, kFew); }

  void Launch(Stream& stream) const {
    LaunchBlocks(stream, row_parts() * CeilDiv<int64_t>(task.columns, kThreads), *this);
  }

  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ WarpProduct<float, kFew> products[kWarpsPerBlock];
    const auto [column_part, row_part] = Divide(block, row_parts());
    const int64_t first_row = row_part * kFew;
    const int64_t first_column = column_part * kThreads;
    const int64_t own_columns = first_column + WarpIndex() * kWarpLanes;
    const int rows = AtMost(task.rows - first_row, kFew);
    const auto operands = Operands<float>::Of(task);

    const int64_t column = first_column + ThreadIndex();
    const float bias =
        operands.bias != nullptr && column < task.columns ? operands.bias[column] : 0;
    float scores[kFew];
    products[WarpIndex()].Run(
        operands.right.From(own_columns, 0), AtMost(task.columns - own_columns, kWarpLanes),
        operands.left.From(first_row, 0), rows, operands.depth, operands.bias != nullptr,
        [&](int /*row*/) { return bias; }, scores);
    // The shared memory that staged each lane's column is free now, so it is reused for the scores.
    const auto score_at = [&](int row, int place) -> float& {
      return products[place / kWarpLanes].many[place % kWarpLanes][row].values[0];
    };
#pragma unroll
    for (int row = 0; row < kFew; ++row) score_at(row, ThreadIndex()) = scores[row];
    __syncthreads();
    if (WarpIndex() >= rows) return;
    const int group = Team::Number() % 2 * Team::kGroup;
    float own[Team::kOwn];
#pragma unroll
    for (int i = 0; i < Team::kOwn; ++i) own[i] = score_at(WarpIndex(), group + Team::Place(i));
    sink.Take(first_row + WarpIndex(), first_column + group, own,
              AtMost(task.columns - first_column - group, Team::kGroup));
  }
};

}  // namespace

void BoundStoredScores(Stream& stream, int64_t rows, const ScoreBlock& block, Order order,
                       std::byte* bounds) {
  VisitComputeType(block.dtype, [&](auto zero) {
    using T = decltype(zero);
    LaunchBlocks(stream,
                 CeilDiv<int64_t>(RowGroup::Count(rows, block.columns), BoundStored<T>::kTeams),
                 BoundStored<T>{rows, block, order, reinterpret_cast<T*>(bounds)});
  });
}

void BoundProductExactly(Stream& stream, const ProductTask& task, Order order, Bounds<float> bounds,
                         const ExpSumTask* sums) {
  const KeepBounds sink{order, bounds, BoundGroups(task.columns),
                        sums != nullptr ? *sums : ExpSumTask{}};
  if (task.rows == 1) return BoundThinProduct<1>{task, sink}.Launch(stream);
  if (task.rows <= kMostThinLines) return BoundThinProduct<kThinLines>{task, sink}.Launch(stream);
  if (task.chains() == 1)
    return TiledProduct<float, 8, 8, KeepBounds, Share::kOnlyChain>{task, sink}.Launch(stream);
  TiledProduct<float, 4, 8, KeepBounds, Share::kAllChains>{task, sink}.Launch(stream);
}

}  // namespace mxpool
