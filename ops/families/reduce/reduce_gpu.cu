#include "ops/families/elementwise/formula.cuh"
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

// The State of any Reducer, so that all of them can share one copy of a formula's code.
struct AnyState {
  template <typename State>
  MXPOOL_HOST_DEVICE static AnyState Of(State state) {
    AnyState any{};
    memcpy(&any, &state, sizeof(state));
    return any;
  }

  template <typename Rule>
  MXPOOL_HOST_DEVICE typename Rule::State As() const {
    typename Rule::State state;
    memcpy(&state, this, sizeof(state));
    return state;
  }

  uint64_t words[2];
};

// How threads share the work. A line is the values of one result. Along the last axis, several
// lanes share a block of a line: each takes every `lanes`-th value, and then they merge in pairs.
// A block of threads takes a span of blocks from each of some lines, and folds the spans as
// PairwiseFold would. Only the number of lanes bears on the order of a sum.
struct ReduceLayout {
  static constexpr int kLogThreads = 8;
  static constexpr int kLogWarp = 5;
  static constexpr int64_t kEnoughThreadBlocks = 1024;

  static ReduceLayout Of(const ReduceTask& task) {
    const int64_t lines = task.outer * task.inner;
    ReduceLayout layout{0, std::min(BitWidth(task.blocks() - 1), kLogThreads), 0, 0};
    if (task.along_rows) {
      // Short rows get fewer lanes, but enough to read whole sectors. That depends only on the
      // length of the whole axis.
      const int64_t length = std::min(task.first + task.count, kReduceBlock);
      const int64_t lanes = std::max(std::min<int64_t>(length, 8), CeilDiv<int64_t>(length, 8));
      layout.log_lanes = BitWidth(lanes - 1);
      // A long span takes many rounds, which would leave most of the GPU idle if lines are few.
      while (layout.log_span > kLogWarp &&
             lines * (task.blocks() >> layout.log_span) < kEnoughThreadBlocks) {
        --layout.log_span;
      }
    } else {
      const int log_columns = std::min(BitWidth(lines - 1), kLogWarp);
      layout.log_span = std::min(layout.log_span, kLogThreads - log_columns);
    }
    layout.log_lines = std::max(kLogThreads - layout.log_lanes - layout.log_span, 0);
    layout.spans = static_cast<unsigned>(CeilDiv(task.blocks(), int64_t{1} << layout.log_span));
    return layout;
  }

  int log_lanes;
  int log_span;
  int log_lines;
  unsigned spans;  // in a line
};

template <typename Word>
struct ReduceFormula {
  using Values = FormulaValues<Word>;
  static constexpr int kThreads = kBlockThreads;
  static_assert(kThreads == 1 << ReduceLayout::kLogThreads);
  static constexpr int kBlocksPerSm = Values::kIsWide ? 2 : 3;

  GpuFormula gpu;
  ReduceTask task;
  ReduceLayout layout;
  AnyState empty;

  struct Unit {
    int64_t outer;
    int64_t column;
    int64_t span;
    int block;  // in the span
  };

  void Run(Stream& stream) const {
    const int64_t groups = CeilDiv(task.outer * task.inner, int64_t{1} << layout.log_lines);
    LaunchBlocks(stream, groups * layout.spans, *this, gpu.shared_bytes);
  }

  __device__ __forceinline__ void operator()(unsigned thread_block) const {
    __shared__ AnyState states[kThreads];
    const int slots = 1 << (layout.log_lines + layout.log_span);
    const int lane = ThreadIndex() & ((1 << layout.log_lanes) - 1);
#pragma unroll 1
    for (int slot = ThreadIndex() >> layout.log_lanes; slot < slots;
         slot += kThreads >> layout.log_lanes) {
      const AnyState state = OfBlock(UnitOf(thread_block, slot), lane);
      if (lane == 0) states[slot] = state;
    }
    if (layout.log_lanes > 0) __syncthreads();

    const int slot = ThreadIndex();
    const Unit unit = UnitOf(thread_block, slot);
    const bool is_present = slot < slots && unit.outer < task.outer;
    const int pitch = task.along_rows ? 1 : 1 << layout.log_lines;
#pragma unroll 1
    for (int distance = 1; distance < 1 << layout.log_span; distance *= 2) {
      __syncthreads();
      if (!is_present || (unit.block & (2 * distance - 1)) != 0) continue;
      VisitRule([&](auto rule) {
        using Rule = decltype(rule);
        states[slot] = AnyState::Of(
            Rule::Merge(states[slot].As<Rule>(), states[slot + distance * pitch].As<Rule>()));
      });
    }
    if (!is_present || unit.block != 0) return;
    const int64_t place = (unit.outer * layout.spans + unit.span) * task.inner + unit.column;
    VisitRule([&](auto rule) {
      using Rule = decltype(rule);
      const auto state = states[slot].As<Rule>();
      if (task.finishes(layout.spans)) {
        reinterpret_cast<typename Rule::Result*>(task.out)[place] =
            Rule::Finish(state, task.divisor);
      } else {
        reinterpret_cast<typename Rule::State*>(task.partials)[place] = state;
      }
    });
  }

  template <typename Visit>
  __device__ __forceinline__ void VisitRule(const Visit& visit) const {
    Values::VisitHeld(gpu.formula.last().dtype,
                      [&](auto zero) { VisitReducer<decltype(zero)>(task.reduction, visit); });
  }

  // Neighbouring slots are neighbours in memory: blocks of a row, or columns.
  __device__ __forceinline__ Unit UnitOf(unsigned thread_block, int slot) const {
    const auto group = static_cast<int64_t>(thread_block / layout.spans);
    const unsigned span = thread_block % layout.spans;
    const int64_t first_line = group << layout.log_lines;
    if (task.along_rows)
      return {first_line + (slot >> layout.log_span), 0, span, slot & ((1 << layout.log_span) - 1)};
    const auto [outer, column] =
        Divide(first_line + (slot & ((1 << layout.log_lines) - 1)), task.inner);
    return {outer, column, span, slot >> layout.log_lines};
  }

  // The whole warp must call this.
  __device__ __forceinline__ AnyState OfBlock(const Unit& unit, int lane) const {
    const int lanes = 1 << layout.log_lanes;
    const int64_t first = ((unit.span << layout.log_span) + unit.block) * kReduceBlock;
    const int length = unit.outer < task.outer ? AtMost(task.count - first, kReduceBlock) : 0;
    const int64_t start = (unit.outer * task.count + first) * task.inner + unit.column;
    const int64_t index = task.first + first;
    AnyState any = empty;
#pragma unroll 1
    for (int at = lane; at < length; at += lanes * Values::kItems) {
      const int count = ((length - at - 1) >> layout.log_lanes) + 1;
      const Values values = Values::Of(gpu, start + at * task.inner, lanes * task.inner, count);
      VisitRule([&](auto rule) {
        using Rule = decltype(rule);
        auto state = any.As<Rule>();
#pragma unroll
        for (int i = 0; i < Values::kItems; ++i) {
          const auto value = Values::template FromWord<typename Rule::Value>(values.words[i]);
          if (i < count) state = Rule::Merge(state, Rule::Of(value, index + (at + i * lanes)));
        }
        any = AnyState::Of(state);
      });
    }
    VisitRule([&](auto rule) {
      using Rule = decltype(rule);
      auto state = any.As<Rule>();
#pragma unroll 1
      for (int distance = 1; distance < lanes; distance *= 2)
        state = Rule::Merge(state, ShuffleXor(state, distance));
      any = AnyState::Of(state);
    });
    return any;
  }
};

template <typename Rule>
void ReduceBy(Stream& stream, const Formula& values, const ReduceTask& task) {
  using State = typename Rule::State;
  const ReduceLayout layout = ReduceLayout::Of(task);
  const AnyState empty = AnyState::Of(Rule::Empty());
  if (values.FitsFloats()) {
    ReduceFormula<uint32_t>{GpuFormula::Of(values), task, layout, empty}.Run(stream);
  } else {
    ReduceFormula<uint64_t>{GpuFormula::Of(values), task, layout, empty}.Run(stream);
  }
  if (task.finishes(layout.spans)) return;
  const WriteResult<Rule> finish{reinterpret_cast<typename Rule::Result*>(task.out), task.divisor};
  PairwiseFold<Rule, WriteResult<Rule>>{
      reinterpret_cast<State*>(task.partials), task.outer, layout.spans,        task.inner,
      reinterpret_cast<State*>(task.totals),   task.piece, task.out != nullptr, finish}
      .Run(stream);
}

}  // namespace

void ReduceOnGpu(Stream& stream, const Formula& values, const ReduceTask& task) {
  VisitComputeType(values.last().dtype, [&](auto zero) {
    VisitReducer<decltype(zero)>(
        task.reduction, [&](auto rule) { ReduceBy<decltype(rule)>(stream, values, task); });
  });
}

}  // namespace mxpool
