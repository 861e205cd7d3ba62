// Adds in the order in which a CPU reduces the dense form (reduce_kernel.h), so the bits are the
// same.
#pragma once

#include "ops/engine/region/region.h"
#include "ops/families/reduce/reduce_kernel.h"

namespace mxpool {

struct SegmentTask {
  Reduction reduction;
  DType dtype;
  const std::byte* values;
  const int64_t* indices;
  const int64_t* starts;
  int64_t inner;
  int64_t length;
  int64_t divisor;
  bool along_rows;
  Axis segments;
  Axis columns;
  std::byte* out;
};

// Runs for each segment and each group of `width` columns. The columns of a group share cache
// lines.
template <typename T>
struct ReduceSegments {
  static constexpr int kMaxWidth = 16;

  SegmentTask task;
  int width;

  MXPOOL_HOST_DEVICE int64_t groups() const { return CeilDiv<int64_t>(task.columns.count, width); }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    VisitReducer<T>(task.reduction, [&](auto rule) { Reduce<decltype(rule)>(i); });
  }

  template <typename Rule>
  MXPOOL_HOST_DEVICE void Reduce(int64_t i) const {
    const int64_t row = i / groups();
    const int64_t column = i % groups() * width;
    const int64_t lanes = task.columns.count - column < width ? task.columns.count - column : width;
    const int64_t begin = task.starts[task.segments[row]];
    const int64_t end = task.starts[task.segments[row] + 1];

    // All absent values are zero, so only the first absent index needs to be counted.
    int64_t absent = 0;
    while (begin + absent < end && task.indices[begin + absent] == absent) ++absent;
    bool has_total = absent < task.length;
#ifdef __CUDA_ARCH__
    constexpr int kLanes = 1;  // so that the totals stay in registers
#else
    constexpr int kLanes = kMaxWidth;
#endif
    typename Rule::State totals[kLanes] = {};
    for (int lane = 0; lane < kLanes && lane < lanes; ++lane) totals[lane] = Rule::Of(T{0}, absent);

    for (int64_t first = begin, last = begin; first < end; first = last, has_total = true) {
      const int64_t block = task.indices[first] / kReduceBlock;
      while (last < end && task.indices[last] / kReduceBlock == block) ++last;
      for (int lane = 0; lane < kLanes && lane < lanes; ++lane) {
        const auto partial = Block<Rule>(first, last, task.columns[column + lane]);
        totals[lane] = has_total ? Rule::Merge(totals[lane], partial) : partial;
      }
    }
    auto* out = reinterpret_cast<typename Rule::Result*>(task.out) + row * task.columns.count;
    for (int lane = 0; lane < kLanes && lane < lanes; ++lane)
      out[column + lane] = Rule::Finish(totals[lane], task.divisor);
  }

  // Reduces the entries [first, last), which are all the entries in one block of the axis.
  template <typename Rule>
  MXPOOL_HOST_DEVICE typename Rule::State Block(int64_t first, int64_t last, int64_t column) const {
    const T* values = reinterpret_cast<const T*>(task.values) + column;
    const auto entry = [&](int64_t at) {
      return Rule::Of(values[at * task.inner], task.indices[at]);
    };
    typename Rule::State state = entry(first);
    int64_t at = first + 1;
    if constexpr (std::is_same_v<typename Rule::State, double> && Rule::kSums) {
      if (task.along_rows && last - first > 2) {  // two terms have only one order
        double chains[kSumChains];
        for (double& chain : chains) chain = -0.0;
        const int64_t chained = RoundDown<int64_t>(task.length, kSumChains);
        for (at = first; at < last && task.indices[at] < chained; ++at) {
          // Adding -0 changes nothing. Indexing `chains` instead would force it out of registers.
          const double value = entry(at);
          const int64_t own = task.indices[at] % kSumChains;
          for (int chain = 0; chain < kSumChains; ++chain)
            chains[chain] += chain == own ? value : -0.0;
        }
        state = -0.0;
        for (const double chain : chains) state += chain;
      }
    }
#ifdef __CUDA_ARCH__
#pragma unroll 1  // five reductions share one kernel's code
#endif
    for (; at < last; ++at) state = Rule::Merge(state, entry(at));
    return state;
  }
};

}  // namespace mxpool
