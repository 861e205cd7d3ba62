// One kernel bounds each group of columns (bounds.h). Then one thread block for each row visits the
// groups, those with the best bounds first, until none of the rest can beat the row's k-th entry.
// Nothing waits for the host, and neither the order of the scores nor their ties can overflow
// anything.
#include <utility>

#include "ops/families/topk/best_list.cuh"
#include "ops/families/topk/group_selector.cuh"

namespace mxpool {
namespace {

template <typename Source>
struct SelectInRow {
  using T = typename Source::Value;
  static constexpr int kThreads = BestList::kThreads;
  static constexpr int kBlocksPerSm = 3;
  static constexpr int kGroupsAtOnce = kThreads / kBoundGroup;
  static constexpr int kBatch = sizeof(T) == 4 ? 16 : 8;  // bounds that a thread loads together

  struct Shared {
    BestList::Queue queue;
    Entry limit;
    int groups[kThreads];
    unsigned num_groups;
  };

  Source source;
  SelectGoal goal;
  int64_t first_column;
  int64_t columns;
  const T* bounds;
  int groups;
  Entry* best;
  bool starts;

  // A group's promise: an entry that none of the group's own entries can beat.
  __device__ __forceinline__ Entry Promise(T bound, int group) const {
    return goal.order.EntryOf(bound, first_column + int64_t{group} * kBoundGroup);
  }

  __device__ __forceinline__ bool Beats(T a, T b) const {
    return (goal.order.ascending ? a < b : a > b) || (IsNan(b) && !IsNan(a));
  }

  // Thread t owns groups t, t + kThreads and so on, so the threads' best groups are a fair sample
  // of the row's best, even if the scores are sorted.
  __device__ __forceinline__ Entry BestOwnPromise(const T* row_bounds) const {
    int chosen = ThreadIndex();
    if (chosen >= groups) return Entry::Empty();
    T bound = row_bounds[chosen];
    for (int first = chosen; first < groups; first += kBatch * kThreads) {
      T batch[kBatch];
      LoadBatch(row_bounds, first, batch);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!Beats(batch[i], bound)) continue;
        bound = batch[i];
        chosen = first + i * kThreads;
      }
    }
    return Promise(bound, chosen);
  }

  // Loads kBatch of this thread's bounds. Past the last group, it repeats the bound at `first`.
  __device__ __forceinline__ void LoadBatch(const T* row_bounds, int first,
                                            T (&batch)[kBatch]) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      batch[i] = row_bounds[first + i * kThreads < groups ? first + i * kThreads : first];
  }

  // A bit for each of a batch of the thread's groups whose promise lies in [from, to).
  __device__ __forceinline__ unsigned Choose(const T* row_bounds, int first, Entry from,
                                             Entry to) const {
    T batch[kBatch];
    LoadBatch(row_bounds, first, batch);
    const T weakest = goal.order.ValueOf<T>(to);
    unsigned likely = 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) likely |= (Beats(weakest, batch[i]) ? 0U : 1U) << i;
    unsigned chosen = 0;
    for (; likely != 0; likely &= likely - 1) {
      const int i = __ffs(static_cast<int>(likely)) - 1;
      const int group = first + i * kThreads;
      if (group >= groups) break;
      const Entry promise = Promise(row_bounds[group], group);
      if (!(promise < from) && promise < to) chosen |= 1U << i;
    }
    return chosen;
  }

  // Scores the groups that are listed, and empties the list.
  __device__ __forceinline__ void Visit(int64_t row, const T* row_bounds, int listed,
                                        bool ends_round, Shared& shared, BestList& list) const {
    for (int done = 0; done < listed || ends_round; done += kGroupsAtOnce) {
      const int own = done + ThreadIndex() / kBoundGroup;
      Entry entry = Entry::Empty();
      const int group = own < listed ? shared.groups[own] : 0;
      if (own < listed &&
          (listed <= kThreads / 8 || Promise(row_bounds[group], group) < list.worst())) {
        const int64_t column = int64_t{group} * kBoundGroup + ThreadIndex() % kBoundGroup;
        const int64_t first = column - LaneIndex();
        const T score = source.Score(row, first, AtMost(columns - first, kWarpLanes));
        if (column < columns) entry = goal.order.EntryOf(score, first_column + column);
      }
      list.Offer(entry < list.worst() && !goal.exclusions.Has(row, entry.index()), entry);
      const bool is_last = ends_round && done + kGroupsAtOnce >= listed;
      if (is_last || list.IsDue()) list.Merge();
      if (is_last) break;
    }
    if (ThreadIndex() == 0) shared.num_groups = 0;
    __syncthreads();
  }

  // Visits the groups whose promise lies in [from, to), skipping any that the k-th entry has
  // overtaken in the meantime.
  __device__ __forceinline__ void RunRound(int64_t row, const T* row_bounds, Entry own_best,
                                           Entry from, Entry to, Shared& shared,
                                           BestList& list) const {
    unsigned chosen = 0;
    int first = ThreadIndex() - kBatch * kThreads;
    for (bool has_more = true; has_more;) {
      for (;;) {
        const Entry limit = list.worst() < to ? list.worst() : to;
        while (chosen == 0 && own_best < limit && first + kBatch * kThreads < groups)
          chosen = Choose(row_bounds, first += kBatch * kThreads, from, limit);
        if (chosen == 0) break;
        const unsigned place = atomicAdd(&shared.num_groups, 1U);
        if (place >= kThreads) break;
        shared.groups[place] = first + (__ffs(static_cast<int>(chosen)) - 1) * kThreads;
        chosen &= chosen - 1;
      }
      has_more = __syncthreads_count(chosen != 0) > 0;
      Visit(row, row_bounds, AtMost(shared.num_groups, kThreads), !has_more, shared, list);
    }
  }

  // Returns the n-th best of the threads' entries, counting from 0. It uses the queue as scratch,
  // since the queue is empty between rounds.
  __device__ __forceinline__ static Entry NthBest(Entry own, int n, Shared& shared) {
    shared.queue.entries[ThreadIndex()] = own;
    __syncthreads();
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < kThreads; ++other)
      rank += shared.queue.entries[other] < own ? 1 : 0;
    if (rank == n && !own.is_empty()) shared.limit = own;
    __syncthreads();
    return shared.limit;
  }

  __device__ __forceinline__ void operator()(int64_t row) const {
    __shared__ Shared shared;
    const T* row_bounds = bounds + row * groups;
    const int k = static_cast<int>(goal.k);
    BestList list(shared.queue, best + row * k, k, starts);
    const Entry own_best = BestOwnPromise(row_bounds);
    if (ThreadIndex() == 0) shared.num_groups = 0;
    const int hopeful = __syncthreads_count(own_best < list.worst());
    // The first round takes a few more groups than k, and is usually the last. Each further round
    // takes twice as many.
    int wanted = k + k / 4 + 2;
    for (Entry from{0, 0}; hopeful > 0 && from < list.worst(); wanted *= 2) {
      Entry to = Entry::Empty();
      if (wanted < hopeful || (hopeful == kThreads && wanted < groups / 2)) {
        // The round ends at the `wanted`-th best of the threads' best groups. If those are too few,
        // the end is estimated from evenly spaced groups.
        const auto spaced = static_cast<int>(int64_t{groups} * ThreadIndex() / kThreads);
        const bool is_near = wanted < hopeful;
        to = NthBest(is_near ? own_best : Promise(row_bounds[spaced], spaced),
                     is_near ? wanted : wanted / (groups / kThreads + 1) + 1, shared);
        if (to < from) to = from;
      }
      RunRound(row, row_bounds, own_best, from, to, shared, list);
      from = to;
    }
  }
};

class GpuSelector final : public GroupSelector<GpuSelector> {
 public:
  GpuSelector(const SelectGoal& goal, Workspace& workspace)
      : GroupSelector(goal, workspace), best_(workspace.Take<Entry>(goal.rows * goal.k)) {}

  template <typename Source>
  void Select(const Source& source, int64_t first_column, int64_t columns) {
    LaunchBlocks(stream(), goal().rows,
                 SelectInRow<Source>{
                     source, goal(), first_column, columns, bounds<typename Source::Value>(),
                     static_cast<int>(BoundGroups(columns)), best_, std::exchange(starts_, false)});
  }

  Entry* Finish() override { return best_; }

 private:
  Entry* best_;
  bool starts_ = true;
};

// Whether to use the sorter, because one thread block would take too long to merge k entries.
bool Sorts(const SelectGoal& goal) {
  return goal.k > 16384 || (goal.k > 1024 && goal.length < 64 * goal.k);
}

}  // namespace

// Fusing computes about k groups again for each row alone, at some 30 times the usual cost per
// score. So it pays only for long rows.
bool FusingPaysOnGpu(const SelectGoal& goal) {
  return !Sorts(goal) && goal.length >= std::min<int64_t>(goal.rows, 24) * goal.k * kBoundGroup;
}

Scratch GpuSelectorNeeds(Stream& stream, const SelectGoal& goal) {
  if (Sorts(goal)) return GpuSorterNeeds(goal);
  return Scratch::Local(goal.rows * goal.k * sizeof(Entry)) + GpuSelector::Needs(stream, goal);
}

std::unique_ptr<Selector> MakeGpuSelector(const SelectGoal& goal, Workspace& workspace) {
  if (Sorts(goal)) return MakeGpuSorter(goal, workspace);
  return std::make_unique<GpuSelector>(goal, workspace);
}

}  // namespace mxpool
