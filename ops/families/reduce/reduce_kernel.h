// A reduction has two steps, whose order depends only on absolute indices. Each block of the axis
// gives a partial result. The partial results are then merged one after another or, on a GPU, in
// pairs. Floats are added as doubles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

// Pickles hold these numbers, so add new ones at the end.
enum class Reduction { kSum, kMax, kMin, kArgmax, kArgmin };

constexpr int64_t kReduceBlock = 256;

// How many totals each result carries from one piece of an axis to the next.
inline int CarriedTotals(Context context, int64_t length) {
  return context.is_gpu() ? BitWidth((length - 1) / kReduceBlock) : 1;
}

template <typename T>
struct Located {
  T value;
  int64_t index;
};
// A GPU loads it whole, so its padding is a field, which gets written.
template <>
struct Located<float> {
  float value;
  int32_t padding;
  int64_t index;
};

// For float, double and int64_t. NaN wins a comparison, and among equal values the first wins.
template <typename T, Reduction kReduction>
struct Reducer {
  static constexpr bool kSums = kReduction == Reduction::kSum;
  static constexpr bool kLocates =
      kReduction == Reduction::kArgmax || kReduction == Reduction::kArgmin;
  static constexpr bool kLargest =
      kReduction == Reduction::kMax || kReduction == Reduction::kArgmax;

  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  using State = std::conditional_t<kSums, Sum, std::conditional_t<kLocates, Located<T>, T>>;
  using Result = std::conditional_t<kLocates, int64_t, T>;

  MXPOOL_HOST_DEVICE static State Of(T value, [[maybe_unused]] int64_t index) {
    if constexpr (kLocates) {
      State state{};
      state.value = value;
      state.index = index;
      return state;
    } else {
      return static_cast<State>(value);
    }
  }

  MXPOOL_HOST_DEVICE static bool Beats(T a, T b) {
    return !(kLargest ? a <= b : a >= b) && !IsNan(b);
  }

  MXPOOL_HOST_DEVICE static State Merge(State a, State b) {
    if constexpr (kSums) {
      return a + b;
    } else if constexpr (kLocates) {
      return Beats(b.value, a.value) || (b.index < a.index && !Beats(a.value, b.value)) ? b : a;
    } else {
      const T better = (kLargest ? b > a : b < a) ? b : a;
      return IsNan(b) ? b : better;
    }
  }

  MXPOOL_HOST_DEVICE static Result Finish(State state, [[maybe_unused]] int64_t divisor) {
    if constexpr (kLocates) {
      return state.index;
    } else if constexpr (!kSums) {
      return state;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<int64_t>(state) / divisor;
    } else {
      return static_cast<T>(state / static_cast<double>(divisor));
    }
  }
};

// `values` is (outer, count, inner), and its middle axis starts at index `first` of the whole.
struct ReduceTask {
  Reduction reduction;
  DType dtype;
  const std::byte* values;
  int64_t outer;
  int64_t count;
  int64_t inner;
  int64_t first;
  int64_t piece;  // how many tasks came before along the axis
  int64_t divisor;
  std::byte* partials;  // (outer, blocks, inner)
  std::byte* totals;    // (CarriedTotals, outer, inner), carried from one task to the next
  std::byte* out;       // null unless the axis ends here
  bool along_rows;      // the reduced axis is the array's last, not only this region's

  MXPOOL_HOST_DEVICE int64_t blocks() const { return CeilDiv(count, kReduceBlock); }
};

// Takes up to kWidth neighbours of the inner axis at once: many on a CPU, and one on a GPU.
template <typename T, Reduction kReduction, int kWidth>
struct ReduceBlocks {
  using Rule = Reducer<T, kReduction>;
  using State = typename Rule::State;
  // Along a row, this many interleaved chains keep the adders busy.
  static constexpr int kChains = 8;

  ReduceTask task;

  MXPOOL_HOST_DEVICE int64_t groups() const { return CeilDiv<int64_t>(task.inner, kWidth); }
  int64_t count() const { return task.outer * task.blocks() * groups(); }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t block = i / groups();
    const int64_t column = i % groups() * kWidth;
    const int64_t first = block % task.blocks() * kReduceBlock;
    const int64_t length = task.count - first < kReduceBlock ? task.count - first : kReduceBlock;
    const T* values = reinterpret_cast<const T*>(task.values) +
                      (block / task.blocks() * task.count + first) * task.inner + column;
    State* out = reinterpret_cast<State*>(task.partials) + block * task.inner + column;
    const int64_t index = task.first + first;
    if (kWidth > 1 && task.along_rows && length >= kChains) {
      *out = AlongRow(values, length, index);
    } else if (column + kWidth <= task.inner) {
      Down<kWidth>(values, length, task.inner, index, 1, 0, out);
    } else {
      for (int64_t j = 0; column + j < task.inner; ++j) {
        Down<1>(values + j, length, task.inner, index, 1, 0, out + j);
      }
    }
  }

  // The value at (step, lane) has the index `index + step * per_step + lane * per_lane`.
  template <int kLanes>
  MXPOOL_HOST_DEVICE static void Down(const T* values, int64_t steps, int64_t stride, int64_t index,
                                      int per_step, int per_lane, State* out) {
    State states[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      states[lane] = Rule::Of(values[lane], index + lane * per_lane);
    for (int64_t step = 1; step < steps; ++step) {
      MXPOOL_ACROSS_LANES for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t at = index + step * per_step + lane * per_lane;
        states[lane] = Rule::Merge(states[lane], Rule::Of(values[step * stride + lane], at));
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) out[lane] = states[lane];
  }

  MXPOOL_HOST_DEVICE static State AlongRow(const T* values, int64_t length, int64_t index) {
    State chains[kChains];
    Down<kChains>(values, length / kChains, kChains, index, kChains, 1, chains);
    State state = chains[0];
    for (int lane = 1; lane < kChains; ++lane) state = Rule::Merge(state, chains[lane]);
    for (int64_t at = RoundDown<int64_t>(length, kChains); at < length; ++at) {
      state = Rule::Merge(state, Rule::Of(values[at], index + at));
    }
    return state;
  }
};

template <typename T, Reduction kReduction>
struct FoldBlocks {
  using Rule = Reducer<T, kReduction>;
  using State = typename Rule::State;

  ReduceTask task;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t blocks = task.blocks();
    const int64_t start = blocks == 1 ? i : i / task.inner * blocks * task.inner + i % task.inner;
    const State* partials = reinterpret_cast<const State*>(task.partials) + start;
    State* total = reinterpret_cast<State*>(task.totals) + i;
    State state = task.first == 0 ? partials[0] : Rule::Merge(*total, partials[0]);
    for (int64_t block = 1; block < blocks; ++block)
      state = Rule::Merge(state, partials[block * task.inner]);
    if (task.out == nullptr) {
      *total = state;
    } else {
      reinterpret_cast<typename Rule::Result*>(task.out)[i] = Rule::Finish(state, task.divisor);
    }
  }
};

// Calls run(ReduceBlocks, FoldBlocks) with the task's types.
template <int kWidth, typename Run>
void VisitReduction(const ReduceTask& task, const Run& run) {
  VisitComputeType(task.dtype, [&](auto zero) {
    const auto with = [&](auto reduction) {
      constexpr Reduction kReduction = decltype(reduction)::value;
      if (task.reduction != kReduction) return;
      run(ReduceBlocks<decltype(zero), kReduction, kWidth>{task},
          FoldBlocks<decltype(zero), kReduction>{task});
    };
    with(std::integral_constant<Reduction, Reduction::kSum>{});
    with(std::integral_constant<Reduction, Reduction::kMax>{});
    with(std::integral_constant<Reduction, Reduction::kMin>{});
    with(std::integral_constant<Reduction, Reduction::kArgmax>{});
    with(std::integral_constant<Reduction, Reduction::kArgmin>{});
  });
}

void ReduceOnCpu(const ReduceTask& task);
void ReduceOnGpu(Stream& stream, const ReduceTask& task);

}  // namespace mxpool
