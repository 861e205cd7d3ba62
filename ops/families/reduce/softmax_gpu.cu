#include "ops/families/reduce/exp_sum.cuh"
#include "ops/families/reduce/pairwise_fold.cuh"

namespace mxpool {
namespace {

constexpr int kTeams = kBlockThreads / Team::kMembers;

// Turns the scores of one row into its results.
class Normaliser {
 public:
  __device__ __forceinline__ Normaliser(ExpSum row, bool logarithm)
      : largest_(row.largest),
        sum_(logarithm ? std::log1p(row.rest) : 1 + row.rest),
        logarithm_(logarithm) {}

  __device__ __forceinline__ void Apply(const float* scores, int count, float* out) const {
    float own[Team::kOwn];
    Team::Load(scores, count, 0.0F, own);
#pragma unroll
    for (int i = 0; i < Team::kOwn; ++i) {
      if (Team::Place(i) >= count) break;
      out[Team::Place(i)] = logarithm_ ? own[i] - largest_ - sum_ : ExpOfDifference(own[i]) / sum_;
    }
  }

 private:
  // Knuth's two-sum recovers what the difference loses to rounding.
  __device__ __forceinline__ float ExpOfDifference(float x) const {
    const float shifted = x - largest_;
    const float taken = x - shifted;
    const float lost = (x - (shifted + taken)) + (taken - largest_);
    const float power = std::exp(shifted);
    return std::fma(power, shifted > kExpUnderflows ? lost : 0, power);
  }

  float largest_;
  float sum_;
  bool logarithm_;
};

__device__ __forceinline__ ExpSum SumScores(const float* scores, int count) {
  float own[Team::kOwn];
  Team::Load(scores, count, -INFINITY, own);
  return SumGroup(own);
}

struct SumGroups {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;

  ExpSumTask task;

  __device__ __forceinline__ void operator()(int64_t block) const {
    const RowGroup group(block * kTeams + Team::Number(), task.rows, task.columns);
    const ExpSum sum =
        SumScores(task.values + group.row * task.row_stride + group.first, group.count);
    if (group.count > 0 && Team::Member() == 0)
      task.partials[group.row * task.partials_stride + group.first / Team::kGroup] = sum;
  }
};

struct NormaliseGroups {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;

  NormaliseTask task;

  __device__ __forceinline__ void operator()(int64_t block) const {
    const RowGroup group(block * kTeams + Team::Number(), task.rows, task.columns);
    if (group.count == 0) return;
    const int64_t at = group.row * task.columns + group.first;
    Normaliser(task.sums[group.row], task.logarithm)
        .Apply(task.scores + at, group.count, task.out + at);
  }
};

// A block sums whole rows and then reads them again, from the cache.
struct SoftmaxOfShortRows {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kLeastSlots = 2 * kTeams;
  static_assert(kLongestShortRow == kThreads * Team::kGroup);

  NormaliseTask task;
  int log_groups;  // log2 of a row's groups, rounded up

  MXPOOL_HOST_DEVICE int slots() const {
    return 1 << log_groups > kLeastSlots ? 1 << log_groups : kLeastSlots;
  }

  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ ExpSum sums[kThreads];
    const int groups = 1 << log_groups;
    const auto count_in = [&](int slot) {
      const int64_t row = (block * slots() + slot) >> log_groups;
      return row < task.rows
                 ? AtMost(task.columns - (slot & (groups - 1)) * Team::kGroup, Team::kGroup)
                 : 0;
    };
    const auto start_of = [&](int slot) {
      return ((block * slots() + slot) >> log_groups) * task.columns +
             (slot & (groups - 1)) * Team::kGroup;
    };
#pragma unroll 2
    for (int slot = Team::Number(); slot < slots(); slot += kTeams) {
      const ExpSum sum = SumScores(task.scores + start_of(slot), count_in(slot));
      if (Team::Member() == 0) sums[slot] = sum;
    }
    __syncthreads();
    for (int distance = 1; distance < groups; distance *= 2) {
      const int slot = 2 * distance * ThreadIndex();
      if (slot < slots() && count_in(slot + distance) > 0)
        sums[slot] = ExpSumRule::Merge(sums[slot], sums[slot + distance]);
      __syncthreads();
    }
    for (int slot = Team::Number(); slot < slots(); slot += kTeams) {
      Normaliser(sums[slot & -groups], task.logarithm)
          .Apply(task.scores + start_of(slot), count_in(slot), task.out + start_of(slot));
    }
  }
};

struct WriteSum {
  ExpSum* out;

  __device__ __forceinline__ void operator()(int64_t row, ExpSum sum) const { out[row] = sum; }
};

int64_t BlocksFor(int64_t rows, int64_t columns) {
  return CeilDiv<int64_t>(RowGroup::Count(rows, columns), kTeams);
}

}  // namespace

void SumExpsOnGpu(Stream& stream, const ExpSumTask& task) {
  LaunchBlocks(stream, BlocksFor(task.rows, task.columns), SumGroups{task});
}

void FoldExpSumsOnGpu(Stream& stream, int64_t rows, const FoldExpSums& fold) {
  PairwiseFold<ExpSumRule, WriteSum>{fold.partials,
                                     rows,
                                     fold.blocks,
                                     1,
                                     reinterpret_cast<ExpSum*>(fold.totals),
                                     fold.piece,
                                     fold.out != nullptr,
                                     {fold.out}}
      .Run(stream);
}

void NormaliseOnGpu(Stream& stream, const NormaliseTask& task) {
  if (task.sums != nullptr)
    return LaunchBlocks(stream, BlocksFor(task.rows, task.columns), NormaliseGroups{task});
  const SoftmaxOfShortRows rows{task, BitWidth((task.columns - 1) / Team::kGroup)};
  LaunchBlocks(stream, CeilDiv<int64_t>(task.rows << rows.log_groups, rows.slots()), rows);
}

}  // namespace mxpool
