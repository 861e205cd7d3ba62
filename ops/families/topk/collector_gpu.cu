#include <algorithm>

#include "ops/engine/plan/interrupt.h"
#include "ops/families/topk/collector.h"
#include "ops/families/topk/group_selector.cuh"

namespace mxpool {
namespace {

struct Hit {
  int64_t place;  // row * columns + column
  double score;
};

// Each lane tests one group's bound, and the warp then scores the groups that pass.
template <typename Source>
struct CollectInGroups {
  using T = typename Source::Value;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;

  Source source;
  Order order;
  int64_t columns;
  const T* bounds;
  int64_t begin, end;  // among the bounds of all rows
  const double* thresholds;
  Hit* hits;
  unsigned capacity;
  unsigned* count;  // goes on beyond the capacity

  __device__ __forceinline__ void operator()(int64_t block) const {
    const auto groups = CeilDiv<int64_t>(columns, kBoundGroup);
    const int64_t first = begin + block * kThreads + int64_t{WarpIndex()} * kWarpLanes;
    const int64_t own = first + LaneIndex();
    const bool passes =
        own < end && order.Clears<double>(bounds[own], thresholds[Divide(own, groups).quotient]);
    unsigned chosen = MergeLanes(passes ? 1U << LaneIndex() : 0U, 1, kWarpLanes,
                                 [](unsigned a, unsigned b) { return a | b; });
    for (; chosen != 0; chosen &= chosen - 1) {
      const Division group = Divide(first + __ffs(static_cast<int>(chosen)) - 1, groups);
      const int64_t start = group.remainder * kBoundGroup;
#pragma unroll 1
      for (int64_t column = start; column < start + kBoundGroup && column < columns;
           column += kWarpLanes) {
        const int64_t part = column + LaneIndex() - PlaceInPart();
        const auto score = static_cast<double>(
            source.Score(group.quotient, part, AtMost(columns - part, kBoundPart)));
        if (column + LaneIndex() >= columns || IsNan(score) ||
            !order.Clears(score, thresholds[group.quotient]))
          continue;
        const unsigned at = atomicAdd(count, 1U);
        if (at < capacity) hits[at] = {group.quotient * columns + column + LaneIndex(), score};
      }
    }
  }
};

int64_t CapacityFor(const SelectGoal& goal) {
  return std::min<int64_t>(goal.rows * goal.block, 1 << 15);
}

class GpuCollector final : public GroupSelector<GpuCollector> {
 public:
  GpuCollector(const SelectGoal& goal, ScoreSink& sink, Workspace& workspace)
      : GroupSelector(goal, workspace),
        sink_(sink),
        capacity_(CapacityFor(goal)),
        thresholds_(workspace.Take<double>(goal.rows)),
        hits_(workspace.Take<Hit>(capacity_)),
        count_(workspace.Take<unsigned>(1)),
        host_thresholds_(workspace.TakeStaging<double>(goal.rows)),
        host_hits_(workspace.TakeStaging<Hit>(capacity_)) {}

  // Takes as many groups at once as the hits have lately left room for.
  template <typename Source, typename T>
  void Select(const Source& source, Bounds<T> bounds, int64_t first_column, int64_t columns) {
    if constexpr (std::is_floating_point_v<T>) {
      const int64_t total = goal().rows * BoundGroups(columns);
      for (int64_t begin = 0; begin < total;) {
        CheckInterrupt();
        const int64_t end = std::min(begin + span_, total);
        SendThresholds();
        ZeroOnGpu(stream(), count_, sizeof(unsigned));
        LaunchBlocks(
            stream(), CeilDiv<int64_t>(end - begin, kBlockThreads),
            CollectInGroups<Source>{source, goal().order, columns, bounds.of_groups, begin, end,
                                    thresholds_, hits_, static_cast<unsigned>(capacity_), count_});
        unsigned count = 0;
        stream().Download(&count, count_, sizeof(count));
        span_ = std::clamp<int64_t>((end - begin) * capacity_ / (2 * int64_t{count} + 1), 1,
                                    kLongestSpan);
        if (count > capacity_) continue;
        if (count > 0) stream().Download(host_hits_, hits_, count * sizeof(Hit));
        for (const Hit* hit = host_hits_; hit != host_hits_ + count; ++hit) {
          const auto score = static_cast<T>(hit->score);
          sink_.OfferSome(hit->place / columns, {first_column}, hit->place % columns, &score, 1);
        }
        begin = end;
      }
    }
  }

  Entry* Finish() override { return nullptr; }

 private:
  // So that the count of hits cannot wrap around.
  static constexpr int64_t kLongestSpan = 1 << 24;

  void SendThresholds() {
    for (int64_t row = 0; row < goal().rows; ++row) host_thresholds_[row] = sink_.threshold(row);
    stream().StartUpload(thresholds_, host_thresholds_, goal().rows * sizeof(double));
  }

  ScoreSink& sink_;
  int64_t capacity_;
  double* thresholds_;
  Hit* hits_;
  unsigned* count_;
  double* host_thresholds_;
  Hit* host_hits_;
  int64_t span_ = kLongestSpan;
};

}  // namespace

Scratch GpuCollectorNeeds(Stream& stream, const SelectGoal& goal) {
  const size_t thresholds = goal.rows * sizeof(double);
  const size_t hits = CapacityFor(goal) * sizeof(Hit);
  return GpuCollector::Needs(stream, goal) + Scratch::Local(thresholds) + Scratch::Local(hits) +
         Scratch::Local(sizeof(unsigned)) + Scratch::Staging(thresholds) + Scratch::Staging(hits);
}

std::unique_ptr<Selector> MakeGpuCollector(const SelectGoal& goal, ScoreSink& sink,
                                           Workspace& workspace) {
  return std::make_unique<GpuCollector>(goal, sink, workspace);
}

}  // namespace mxpool
