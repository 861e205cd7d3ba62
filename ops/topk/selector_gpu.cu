// A kernel appends the scores that beat their row's worst to one list of candidates. CUB sorts
// those together with the best so far, and the first k of each row go on. If the list overflows,
// the same columns are tried again in smaller steps.
#include <cub/device/device_merge_sort.cuh>

#include "ops/linear/product_gpu.cuh"
#include "ops/topk/selector.h"

namespace mxpool {
namespace {

struct Candidate {
  int64_t row;
  Entry entry;
};

struct ByRowThenOrder {
  __host__ __device__ __forceinline__ bool operator()(const Candidate& a,
                                                      const Candidate& b) const {
    return a.row < b.row || (a.row == b.row && a.entry < b.entry);
  }
};

struct Filter {
  SelectGoal goal;
  const Entry* best;
  Candidate* candidates;
  unsigned long long* found;
  int64_t capacity;
  int64_t first_column;

  __device__ __forceinline__ Entry Worst(int64_t row) const { return best[(row + 1) * goal.k - 1]; }

  __device__ __forceinline__ float BeginRow(int64_t row, int64_t column) const {
    return goal.order.Bar(Worst(row), first_column + column);
  }

  __device__ __forceinline__ void Take(float bar, int64_t row, int64_t column, float score) const {
    if (goal.order.Clears(score, bar))
      Consider(row, goal.order.EntryOf(score, first_column + column));
  }

  __device__ __forceinline__ void Consider(int64_t row, const Entry& entry) const {
    if (!(entry < Worst(row)) || goal.exclusions.Has(row, entry.index())) return;
    const auto place = static_cast<int64_t>(atomicAdd(found, 1ULL));
    if (place < capacity) candidates[place] = {row, entry};
  }
};

template <typename T>
struct FilterScore {
  Filter filter;
  ScoreBlock block;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, column] = Divide(i, block.columns);
    const T score = reinterpret_cast<const T*>(block.values)[row * block.row_stride + column];
    filter.Consider(row, filter.goal.order.EntryOf(score, block.first_column + column));
  }
};

struct Clear {
  Entry* best;

  __device__ __forceinline__ void operator()(int64_t i) const { best[i] = Entry::Empty(); }
};

struct Enlist {
  const Entry* best;
  Candidate* list;
  int64_t k;

  __device__ __forceinline__ void operator()(int64_t i) const {
    list[i] = {Divide(i, k).quotient, best[i]};
  }
};

struct KeepFirst {
  const Candidate* sorted;
  int64_t count;
  Entry* best;
  int64_t k;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, place] = Divide(i, k);
    int64_t begin = 0;
    for (int64_t end = count; begin < end;) {
      const int64_t middle = begin + (end - begin) / 2;
      if (sorted[middle].row < row) {
        begin = middle + 1;
      } else {
        end = middle;
      }
    }
    best[i] = sorted[begin + place].entry;
  }
};

// With null scratch, it only says how much it needs.
size_t Sort(Stream& stream, Candidate* list, int64_t count, void* scratch, size_t bytes) {
  const CurrentDevice current(stream.context().id);
  CheckCuda(cub::DeviceMergeSort::SortKeys(scratch, bytes, list, count, ByRowThenOrder{},
                                           CudaStream::Native(stream)),
            "cub::DeviceMergeSort");
  return bytes;
}

// A few items and many take different kernels.
const bool kSortLoadsEarly = RegisterKernelLoader([](Stream& stream, void* scratch) {
  constexpr size_t kHalf = kLoaderScratchBytes / 2;
  auto* list = reinterpret_cast<Candidate*>(static_cast<std::byte*>(scratch) + kHalf);
  ZeroOnGpu(stream, list, kHalf);
  for (const int64_t count : {1, 8192}) Sort(stream, list, count, scratch, kHalf);
});

// Candidates for each row. This many columns can never overflow the list.
int64_t SafeColumns(const SelectGoal& goal) {
  return std::min(goal.length, std::max<int64_t>(std::min(4 * goal.k, goal.k + 1024), 128));
}

int64_t ListLength(const SelectGoal& goal) { return goal.rows * (goal.k + SafeColumns(goal)); }

class GpuSelector final : public Selector {
 public:
  GpuSelector(const SelectGoal& goal, Workspace& workspace)
      : stream_(workspace.stream()),
        goal_(goal),
        kept_(goal.rows * goal.k),
        best_(workspace.Take<Entry>(kept_)),
        on_host_(workspace.TakeStaging<Entry>(kept_)),
        list_(workspace.Take<Candidate>(ListLength(goal))),
        found_(workspace.Take<unsigned long long>(1)),
        sort_bytes_(Sort(stream_, nullptr, ListLength(goal), nullptr, 0)),
        sort_scratch_(workspace.Take(sort_bytes_)) {
    ForEachOnGpu(stream_, kept_, Clear{best_});
  }

  void Offer(const ScoreBlock& block) override {
    InSteps(block.columns, [&](int64_t first, int64_t count) {
      VisitComputeType(block.dtype, [&](auto zero) {
        ForEachOnGpu(stream_, goal_.rows * count,
                     FilterScore<decltype(zero)>{FilterFrom(0), block.Columns(first, count)});
      });
    });
  }

  void Offer(const ProductTask& task, int64_t first_column, const ExpSumTask* sums) override {
    CHECK(sums == nullptr);
    InSteps(task.columns, [&](int64_t first, int64_t count) {
      LaunchProduct<float>(stream_, task.Columns(first, count), FilterFrom(first_column + first));
    });
  }

  Entry* Finish() override {
    stream_.Download(on_host_, best_, kept_ * sizeof(Entry));
    return on_host_;
  }

 private:
  int64_t capacity() const { return goal_.rows * SafeColumns(goal_); }
  Filter FilterFrom(int64_t column) const {
    return {goal_, best_, list_ + kept_, found_, capacity(), column};
  }

  // Steps grow while few scores pass, towards a list that is half full.
  template <typename Launch>
  void InSteps(int64_t columns, const Launch& launch) {
    constexpr int64_t kMostGrowth = 8;
    for (int64_t first = 0; first < columns;) {
      const int64_t count = std::min(columns - first, std::max(step_, SafeColumns(goal_)));
      ZeroOnGpu(stream_, found_, sizeof(*found_));
      launch(first, count);
      int64_t found = 0;
      stream_.Download(&found, found_, sizeof(found));
      if (found > capacity()) {
        step_ = count / 4;
        continue;
      }
      if (found > 0) Merge(found);
      first += count;
      step_ = std::max(step_, count * std::min(capacity() / (2 * found + 1), kMostGrowth));
    }
  }

  void Merge(int64_t found) {
    ForEachOnGpu(stream_, kept_, Enlist{best_, list_, goal_.k});
    Sort(stream_, list_, kept_ + found, sort_scratch_, sort_bytes_);
    ForEachOnGpu(stream_, kept_, KeepFirst{list_, kept_ + found, best_, goal_.k});
  }

  Stream& stream_;
  SelectGoal goal_;
  int64_t kept_;
  Entry* best_;
  Entry* on_host_;
  Candidate* list_;
  unsigned long long* found_;
  size_t sort_bytes_;
  std::byte* sort_scratch_;
  int64_t step_ = 0;
};

}  // namespace

Scratch GpuSelectorNeeds(Stream& stream, const SelectGoal& goal) {
  const size_t best = goal.rows * goal.k * sizeof(Entry);
  return Scratch::Local(best) + Scratch::Staging(best) +
         Scratch::Local(ListLength(goal) * sizeof(Candidate)) + Scratch::Local(sizeof(int64_t)) +
         Scratch::Local(Sort(stream, nullptr, ListLength(goal), nullptr, 0));
}

std::unique_ptr<Selector> MakeGpuSelector(const SelectGoal& goal, Workspace& workspace) {
  return std::make_unique<GpuSelector>(goal, workspace);
}

}  // namespace mxpool
