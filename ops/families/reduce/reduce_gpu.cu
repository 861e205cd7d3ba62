#include "ops/families/reduce/pairwise_fold.cuh"
#include "ops/families/reduce/reduce_kernel.h"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

template <typename Rule>
struct WriteResult {
  typename Rule::Result* out;
  int64_t divisor;

  __device__ __forceinline__ void operator()(int64_t i, typename Rule::State state) const {
    out[i] = Rule::Finish(state, divisor);
  }
};

// Along the last axis, several lanes share a block: each takes every `lanes`-th value, and then
// they merge in pairs.
template <typename T, typename Rule>
struct ReduceRows {
  using State = typename Rule::State;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kOwn = kReduceBlock / kWarpLanes;

  ReduceTask task;
  WriteResult<Rule> finish;
  int log_lanes;

  // Short rows get fewer lanes, but enough to read whole sectors. The number of lanes, and so the
  // order of the sum, depends only on the length of the whole axis.
  static int LogLanes(const ReduceTask& task) {
    const int64_t length = std::min(task.first + task.count, kReduceBlock);
    const int64_t lanes = std::max(std::min<int64_t>(length, 8), CeilDiv<int64_t>(length, kOwn));
    return BitWidth(lanes - 1);
  }

  MXPOOL_HOST_DEVICE bool finishes() const {
    return task.first == 0 && task.out != nullptr && task.blocks() == 1;
  }

  __device__ __forceinline__ static State Fold(const T (&own)[kOwn], int lane, int lanes,
                                               int64_t first) {
    if constexpr (Rule::kLocates) {
      // The best value first, and then where it is: far less work than carrying both along.
      const auto better = [](T a, T b) { return Rule::Beats(b, a) ? b : a; };
      T best = own[0];
#pragma unroll
      for (int j = 1; j < kOwn; ++j) best = better(best, own[j]);
      best = MergeLanes(best, 1, lanes, better);
      int at = kReduceBlock;
#pragma unroll
      for (int j = kOwn - 1; j >= 0; --j) at = Rule::Beats(best, own[j]) ? at : lane + j * lanes;
      return Rule::Of(best,
                      first + MergeLanes(at, 1, lanes, [](int a, int b) { return b < a ? b : a; }));
    } else {
      State state = Rule::Of(own[0], 0);
#pragma unroll
      for (int j = 1; j < kOwn; ++j) state = Rule::Merge(state, Rule::Of(own[j], 0));
      return MergeLanes(state, 1, lanes, [](State a, State b) { return Rule::Merge(a, b); });
    }
  }

  __device__ __forceinline__ void operator()(int64_t thread_block) const {
    const int lanes = 1 << log_lanes;
    const int lane = ThreadIndex() & (lanes - 1);
    const int64_t wanted = (thread_block * kThreads + ThreadIndex()) >> log_lanes;
    const int64_t i = wanted < task.outer * task.blocks() ? wanted : 0;
    const auto [row, block] = Divide(i, task.blocks());
    const int64_t first = block * kReduceBlock;
    const int count = AtMost(task.count - first, kReduceBlock);
    const T* values = reinterpret_cast<const T*>(task.values) + row * task.count + first;

    // Padding changes nothing: it is -0 in a sum, and else the block's first value again.
    T own[kOwn];
    if (count == kReduceBlock) {
#pragma unroll
      for (int j = 0; j < kOwn; ++j) own[j] = values[lane + j * kWarpLanes];
    } else {
      const T padding = Rule::kSums ? static_cast<T>(-0.0F) : values[0];
      const T* value = values + lane;
#pragma unroll
      for (int j = 0; j < kOwn; ++j, value += lanes)
        own[j] = lane + j * lanes < count ? *value : padding;
    }
    const State state = Fold(own, lane, lanes, task.first + first);
    if (lane != 0 || i != wanted) return;
    if (finishes()) return finish(i, state);
    reinterpret_cast<State*>(task.partials)[i] = state;
  }
};

template <typename T, Reduction kReduction>
void Reduce(Stream& stream, const ReduceBlocks<T, kReduction, 1>& down_columns) {
  using Rule = Reducer<T, kReduction>;
  using State = typename Rule::State;
  const ReduceTask& task = down_columns.task;
  const WriteResult<Rule> finish{reinterpret_cast<typename Rule::Result*>(task.out), task.divisor};
  if (task.along_rows) {
    const ReduceRows<T, Rule> rows{task, finish, ReduceRows<T, Rule>::LogLanes(task)};
    const int64_t threads = task.outer * task.blocks() << rows.log_lanes;
    LaunchBlocks(stream, CeilDiv<int64_t>(threads, kBlockThreads), rows);
    if (rows.finishes()) return;
  } else {
    ForEachOnGpu(stream, down_columns.count(), down_columns);
  }
  PairwiseFold<Rule, WriteResult<Rule>>{
      reinterpret_cast<State*>(task.partials), task.outer, task.blocks(),       task.inner,
      reinterpret_cast<State*>(task.totals),   task.piece, task.out != nullptr, finish}
      .Run(stream);
}

}  // namespace

void ReduceOnGpu(Stream& stream, const ReduceTask& task) {
  VisitReduction<1>(task,
                    [&](const auto& blocks, const auto& /*fold*/) { Reduce(stream, blocks); });
}

}  // namespace mxpool
