// A reduction has two steps, whose order depends only on absolute indices. Each block of the axis
// gives a partial result. The partial results are then merged one after another or, on a GPU, in
// pairs. Floats are added as doubles.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "ops/families/elementwise/formula.h"
#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

// Pickles hold these numbers, so add new ones at the end.
enum class Reduction { kSum, kMax, kMin, kArgmax, kArgmin };

constexpr int64_t kReduceBlock = 256;
// Along a row, a CPU adds a block in this many interleaved chains, then adds the chains in order,
// and then the few values that are left.
constexpr int kSumChains = 8;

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

  using Value = T;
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

  // Merging with this changes nothing.
  MXPOOL_HOST_DEVICE static State Empty() {
    if constexpr (kSums) {
      return static_cast<State>(static_cast<T>(-0.0));
    } else if constexpr (std::is_integral_v<T>) {
      return Of(kLargest ? INT64_MIN : INT64_MAX, INT64_MAX);
    } else {
      return Of(kLargest ? -INFINITY : INFINITY, INT64_MAX);
    }
  }

  MXPOOL_HOST_DEVICE static bool Beats(T a, T b) {
    return !(kLargest ? a <= b : a >= b) && !IsNan(b);
  }

  MXPOOL_HOST_DEVICE static T Better(T a, T b) {
    const T better = (kLargest ? b > a : b < a) ? b : a;
    return IsNan(b) ? b : better;
  }

  MXPOOL_HOST_DEVICE static State Merge(State a, State b) {
    if constexpr (kSums) {
      return a + b;
    } else if constexpr (kLocates) {
      return Beats(b.value, a.value) || (b.index < a.index && !Beats(a.value, b.value)) ? b : a;
    } else {
      return Better(a, b);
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

// The formula's values are (outer, count, inner), and their middle axis starts at index `first` of
// the whole.
struct ReduceTask {
  Reduction reduction;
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
  // Whether a kernel that leaves this many partial results for each has the whole results.
  MXPOOL_HOST_DEVICE bool finishes(int64_t parts) const {
    return first == 0 && out != nullptr && parts == 1;
  }
};

// Calls `visit` with a Reducer of T.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename T, typename Visit>
MXPOOL_HOST_DEVICE void VisitReducer(Reduction reduction, const Visit& visit) {
  switch (reduction) {
    case Reduction::kSum: return visit(Reducer<T, Reduction::kSum>{});
    case Reduction::kMax: return visit(Reducer<T, Reduction::kMax>{});
    case Reduction::kMin: return visit(Reducer<T, Reduction::kMin>{});
    case Reduction::kArgmax: return visit(Reducer<T, Reduction::kArgmax>{});
    case Reduction::kArgmin: return visit(Reducer<T, Reduction::kArgmin>{});
  }
}

// The formula's dtype is a ComputeType.
void ReduceOnCpu(const Formula& values, const ReduceTask& task);
void ReduceOnGpu(Stream& stream, const Formula& values, const ReduceTask& task);

}  // namespace mxpool
