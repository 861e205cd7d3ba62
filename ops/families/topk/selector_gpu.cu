// One kernel bounds each group of columns, and perhaps its parts (bounds.h). Then one thread block
// for each row scores the parts, those with the best bounds first, until none of the rest can beat
// the row's k-th entry. Nothing waits for the host, and neither the order of the scores nor their
// ties can overflow anything.
#include <algorithm>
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
  static constexpr int kGroupsAtOnce = kThreads / kGroupParts;
  static constexpr int kPartsAtOnce = kThreads / kBoundPart;
  static constexpr int kRing = kThreads + kPartsAtOnce;
  static constexpr int kBatch = sizeof(T) == 4 ? 16 : 8;  // bounds that a thread loads together

  struct Shared {
    BestList::Queue queue;
    Entry limit;
    int groups[kThreads];
    int parts[kRing];  // waiting to be scored
    unsigned num_groups;
    unsigned num_parts;
  };

  Source source;
  SelectGoal goal;
  int64_t first_column;
  int64_t columns;
  Bounds<T> bounds;
  int groups;
  Entry* best;
  bool starts;

  // A group's promise: an entry that none of the group's own entries can beat.
  __device__ __forceinline__ Entry Promise(T bound, int group) const {
    return goal.order.EntryOf(bound, first_column + int64_t{group} * kBoundGroup);
  }

  // A part's promise is never better than its group's.
  __device__ __forceinline__ Entry PromiseOfPart(int64_t row, int part) const {
    const T bound =
        bounds.OfPart(row * groups + part / kGroupParts, part % kGroupParts, goal.order);
    return goal.order.EntryOf(bound, first_column + int64_t{part} * kBoundPart);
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

  // A bit for each of a batch of the thread's groups whose promise beats `to`.
  __device__ __forceinline__ unsigned Choose(const T* row_bounds, int first, Entry to) const {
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
      if (Promise(row_bounds[group], group) < to) chosen |= 1U << i;
    }
    return chosen;
  }

  // Queues the parts whose promise lies in [from, to), of kGroupsAtOnce listed groups. Returns how
  // many those are.
  __device__ __forceinline__ int QueueParts(int64_t row, int first, int listed, Entry from,
                                            Entry to, Shared& shared) const {
    const int own = first + ThreadIndex() / kGroupParts;
    bool passes = false;
    if (own < listed) {
      const int part = shared.groups[own] * kGroupParts + ThreadIndex() % kGroupParts;
      const Entry promise = PromiseOfPart(row, part);
      passes = !(promise < from) && promise < to;
      if (passes) shared.parts[atomicAdd(&shared.num_parts, 1U) % kRing] = part;
    }
    return __syncthreads_count(passes);
  }

  // Scores the round's parts of the groups that are listed, and empties the list.
  __device__ __forceinline__ void Visit(int64_t row, int listed, Entry from, Entry to,
                                        bool ends_round, Shared& shared, BestList& list) const {
    for (int done = 0, queued = 0, scored = 0;; scored += kPartsAtOnce) {
      for (; done < listed && queued - scored < kPartsAtOnce; done += kGroupsAtOnce)
        queued +=
            QueueParts(row, done, listed, from, list.worst() < to ? list.worst() : to, shared);
      const int own = scored + ThreadIndex() / kBoundPart;
      const int64_t first = own < queued ? int64_t{shared.parts[own % kRing]} * kBoundPart : 0;
      const int count = own < queued ? AtMost(columns - first, kBoundPart) : 0;
      const T score = source.Score(row, first, count);
      const Entry entry = PlaceInPart() < count
                              ? goal.order.EntryOf(score, first_column + first + PlaceInPart())
                              : Entry::Empty();
      list.Offer(entry < list.worst() && !goal.exclusions.Has(row, entry.index()), entry);
      const bool is_last = done >= listed && scored + kPartsAtOnce >= queued;
      if ((is_last && ends_round) || list.IsDue()) list.Merge();
      if (is_last) break;
    }
    if (ThreadIndex() == 0) shared.num_groups = shared.num_parts = 0;
    __syncthreads();
  }

  // Visits the parts whose promise lies in [from, to), skipping any that the k-th entry has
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
          chosen = Choose(row_bounds, first += kBatch * kThreads, limit);
        if (chosen == 0) break;
        const unsigned place = atomicAdd(&shared.num_groups, 1U);
        if (place >= kThreads) break;
        shared.groups[place] = first + (__ffs(static_cast<int>(chosen)) - 1) * kThreads;
        chosen &= chosen - 1;
      }
      has_more = __syncthreads_count(chosen != 0) > 0;
      Visit(row, AtMost(shared.num_groups, kThreads), from, to, !has_more, shared, list);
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

  // How many of a row's bounds can differ. A winner costs one of these.
  __device__ __forceinline__ int NumBounds() const {
    return bounds.gaps != nullptr ? groups * kGroupParts : groups;
  }

  // The best promise of this thread's share of `samples` evenly spaced bounds.
  __device__ __forceinline__ Entry BestOwnSample(int64_t row, int samples) const {
    Entry sampled = Entry::Empty();
#pragma unroll 1
    for (int i = ThreadIndex(); i < samples; i += kThreads) {
      const auto spaced = static_cast<int>(Divide(int64_t{NumBounds()} * i, samples).quotient);
      const Entry promise =
          PromiseOfPart(row, bounds.gaps != nullptr ? spaced : spaced * kGroupParts);
      if (promise < sampled) sampled = promise;
    }
    return sampled;
  }

  __device__ __forceinline__ void operator()(int64_t row) const {
    __shared__ Shared shared;
    const T* row_bounds = bounds.of_groups + row * groups;
    const int k = static_cast<int>(goal.k);
    BestList list(shared.queue, best + row * k, k, starts);
    const Entry own_best = BestOwnPromise(row_bounds);
    if (ThreadIndex() == 0) shared.num_groups = shared.num_parts = 0;
    const int hopeful = __syncthreads_count(own_best < list.worst());
    // The first round takes a few more bounds than k, and is usually the last. Each further round
    // takes twice as many.
    int wanted = k + k / 4 + 2;
    for (Entry from{0, 0}; hopeful > 0 && from < list.worst(); wanted *= 2) {
      Entry to = Entry::Empty();
      if (wanted < hopeful || (hopeful == kThreads && wanted < NumBounds() / 2)) {
        // The round ends at the `wanted`-th best of the threads' best groups. If those are too few,
        // the end is estimated from a sample, so small that few threads hold two wanted bounds.
        const int samples = kThreads * (1 + AtMost(NumBounds() / 8 / wanted - 1, kGroupParts - 1));
        const auto in_sample = Divide(int64_t{wanted} * samples, NumBounds()).quotient + 1;
        const bool is_near = wanted < hopeful;
        to = NthBest(is_near ? own_best : BestOwnSample(row, samples),
                     is_near ? wanted : static_cast<int>(in_sample), shared);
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

  template <typename Source, typename T>
  void Select(const Source& source, Bounds<T> bounds, int64_t first_column, int64_t columns) {
    LaunchBlocks(stream(), goal().rows,
                 SelectInRow<Source>{source, goal(), first_column, columns, bounds,
                                     static_cast<int>(BoundGroups(columns)), best_,
                                     std::exchange(starts_, false)});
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

// Fusing computes about 2k parts again for each row alone, at some 30 times the usual cost per
// score, and on one multiprocessor. So it pays only for long rows.
bool FusingPaysOnGpu(const SelectGoal& goal) {
  const int64_t again = 2 * goal.k * kBoundPart;
  return !Sorts(goal) && goal.length >= std::clamp<int64_t>(goal.rows, 8, 24) * again;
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
