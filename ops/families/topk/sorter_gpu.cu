// For a large k, the whole GPU merge-sorts at least k scores of each row at a time, and merges
// those into the best so far. An entry finds its place in a merge by a binary search of the other
// list.
#include <utility>

#include "ops/families/topk/selector.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

// How many entries of `other` come before `entry` in a merge. Only empty entries can be equal, and
// then those of the first list go first.
__device__ __forceinline__ int64_t CountBefore(const Entry* other, int64_t count,
                                               const Entry& entry, bool in_second) {
  return in_second && entry.is_empty() ? count : LowerBound(other, int64_t{0}, count, entry);
}

// How many entries each list has room for in one row.
MXPOOL_HOST_DEVICE int64_t Capacity(const SelectGoal& goal) {
  return goal.k > goal.block ? goal.k : goal.block;
}

template <typename T>
struct ListScores {
  ScoreBlock block;
  SelectGoal goal;
  Entry* list;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, column] = Divide(i, block.columns);
    const T score = reinterpret_cast<const T*>(block.values)[row * block.row_stride + column];
    const int64_t index = block.first_column + column;
    list[row * Capacity(goal) + column] =
        goal.exclusions.Has(row, index) ? Entry::Empty() : goal.order.EntryOf(score, index);
  }
};

struct MergeRuns {
  const Entry* from;
  Entry* to;
  int64_t row_stride;
  int64_t count;
  int64_t run;  // a power of two

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, place] = Divide(i, count);
    const Entry* list = from + row * row_stride;
    const int64_t other = (place & -run) ^ run;
    const int64_t others = count - other < run ? count - other : run;
    const int64_t before =
        others > 0 ? CountBefore(list + other, others, list[place], other < place) : 0;
    to[row * row_stride + (place & ~run) + before] = list[place];
  }
};

struct MergeIntoBest {
  const Entry* best;
  int64_t held;
  const Entry* list;
  int64_t count;
  Entry* to;
  int64_t k;
  int64_t row_stride;
  int64_t to_row_stride;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, number] = Divide(i, held + count);
    const bool is_new = number >= held;
    const int64_t own = is_new ? number - held : number;
    const Entry entry = (is_new ? list : best)[row * row_stride + own];
    const int64_t place = own + CountBefore((is_new ? best : list) + row * row_stride,
                                            is_new ? held : count, entry, is_new);
    if (place < k) to[row * to_row_stride + place] = entry;
  }
};

class GpuSorter final : public Selector {
 public:
  GpuSorter(const SelectGoal& goal, Workspace& workspace)
      : stream_(workspace.stream()),
        goal_(goal),
        best_(workspace.Take<Entry>(goal.rows * Capacity(goal))),
        list_(workspace.Take<Entry>(goal.rows * Capacity(goal))),
        spare_(workspace.Take<Entry>(goal.rows * Capacity(goal))) {}

  void Offer(const ScoreBlock& block) override {
    for (int64_t first = 0; first < block.columns;) {
      if (listed_ == Capacity(goal_)) Merge(Capacity(goal_));
      const int64_t count = std::min(block.columns - first, Capacity(goal_) - listed_);
      VisitComputeType(block.dtype, [&](auto zero) {
        ForEachOnGpu(
            stream_, goal_.rows * count,
            ListScores<decltype(zero)>{block.Columns(first, count), goal_, list_ + listed_});
      });
      first += count;
      listed_ += count;
    }
  }

  void Offer(const ProductTask& /*task*/, int64_t /*first_column*/,
             const ExpSumTask* /*sums*/) override {
    LOG(FATAL) << "a product is never fused with a sort";
  }

  Entry* Finish() override {
    Merge(goal_.k);
    return best_;
  }

 private:
  // Sorts the listed entries and merges them into `best_`, whose rows end up `row_stride` apart.
  void Merge(int64_t row_stride) {
    for (int64_t run = 1; run < listed_; run *= 2) {
      ForEachOnGpu(stream_, goal_.rows * listed_,
                   MergeRuns{list_, spare_, Capacity(goal_), listed_, run});
      std::swap(list_, spare_);
    }
    listed_ = std::min(listed_, goal_.k);
    ForEachOnGpu(
        stream_, goal_.rows * (held_ + listed_),
        MergeIntoBest{best_, held_, list_, listed_, spare_, goal_.k, Capacity(goal_), row_stride});
    std::swap(best_, spare_);
    held_ = std::min(held_ + std::exchange(listed_, 0), goal_.k);
  }

  Stream& stream_;
  SelectGoal goal_;
  Entry* best_;
  Entry* list_;
  Entry* spare_;
  int64_t held_ = 0;
  int64_t listed_ = 0;
};

}  // namespace

Scratch GpuSorterNeeds(const SelectGoal& goal) {
  const Scratch list = Scratch::Local(goal.rows * Capacity(goal) * sizeof(Entry));
  return list + list + list;
}

std::unique_ptr<Selector> MakeGpuSorter(const SelectGoal& goal, Workspace& workspace) {
  return std::make_unique<GpuSorter>(goal, workspace);
}

}  // namespace mxpool
