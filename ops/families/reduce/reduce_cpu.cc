#include <algorithm>

#include "ops/families/elementwise/formula_cpu.h"
#include "ops/families/reduce/reduce_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/reduce/reduce_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The most rows, and the most columns, that one thread works on at a time.
constexpr int64_t kMostRows = 252;  // four streams then start at different places in their pages
constexpr int64_t kMostColumns = FormulaRuns::kRunBytes / sizeof(float);

constexpr size_t kCacheLine = 64;

HWY_INLINE void Prefetch(const void* values, size_t ahead) {
  __builtin_prefetch(PointerTo(AddressOf(values) + ahead));
}

// A total in the making. A best value's place is kept apart, and changed without a branch.
template <typename Rule>
using Total = std::conditional_t<Rule::kLocates, typename Rule::Value, typename Rule::State>;
template <typename Rule>
using Place = std::conditional_t<sizeof(typename Rule::Value) == 4, int32_t, int64_t>;

template <typename Rule>
HWY_INLINE void Take(Total<Rule>& total, Place<Rule>& place, typename Rule::Value value,
                     int64_t at) {
  if constexpr (Rule::kLocates) {
    const Place<Rule> beats = Rule::Beats(value, total) ? -1 : 0;
    place ^= (place ^ static_cast<Place<Rule>>(at)) & beats;
    total = Rule::Better(total, value);
  } else {
    total = Rule::Merge(total, Rule::Of(value, 0));
  }
}

template <typename Rule>
HWY_INLINE typename Rule::State StateOf(Total<Rule> total, [[maybe_unused]] int64_t index) {
  if constexpr (Rule::kLocates) {
    return Rule::Of(total, index);
  } else {
    return total;
  }
}

template <typename Rule>
HWY_INLINE typename Rule::State OneByOne(const typename Rule::Value* values, int64_t length,
                                         int64_t index) {
  auto total = static_cast<Total<Rule>>(values[0]);
  Place<Rule> place = 0;
  for (int64_t i = 1; i < length; ++i) Take<Rule>(total, place, values[i], i);
  return StateOf<Rule>(total, index + place);
}

// The sums of kRows rows that are `apart` rows apart, side by side: each addition to a chain waits
// for the one before, and memory serves several streams faster than one.
template <typename Rule, int kRows>
HWY_INLINE void SumRows(const typename Rule::Value* values, int64_t length, int64_t apart,
                        size_t ahead, double* sums) {
  using T = typename Rule::Value;
  const hn::CappedTag<double, kSumChains> doubles;
  constexpr int kDoubles = hn::MaxLanes(doubles);
  constexpr int kParts = kSumChains / kDoubles;
  const int64_t pitch = apart * length;
  const int64_t chained = RoundDown<int64_t>(length, kSumChains);
  hn::Vec<decltype(doubles)> chains[kRows * kParts];
  for (auto& chain : chains) chain = hn::Set(doubles, Rule::Empty());
  for (int64_t i = 0; i < chained; i += kSumChains) {
    // A step takes half a line of floats from each row, so half of the rows prefetch in turn.
    constexpr int kFetched = std::is_same_v<T, float> && kRows > 1 ? kRows / 2 : kRows;
    const int64_t turn = kFetched < kRows ? i / kSumChains % 2 * kFetched : 0;
    for (int row = 0; row < kFetched; ++row) Prefetch(values + (turn + row) * pitch + i, ahead);
    MXPOOL_UNROLL for (int j = 0; j < kRows * kParts; ++j) {
      const T* place = values + j / kParts * pitch + i + j % kParts * kDoubles;
      const auto loaded = hn::LoadU(hn::Rebind<T, decltype(doubles)>(), place);
      if constexpr (std::is_same_v<T, float>) {
        chains[j] = hn::Add(chains[j], hn::PromoteTo(doubles, loaded));
      } else {
        chains[j] = hn::Add(chains[j], loaded);
      }
    }
  }
  double lanes[kRows * kSumChains];
  for (int j = 0; j < kRows * kParts; ++j) hn::StoreU(chains[j], doubles, lanes + j * kDoubles);
  for (int row = 0; row < kRows; ++row) {
    double sum = lanes[row * kSumChains];
    for (int chain = 1; chain < kSumChains; ++chain) sum += lanes[row * kSumChains + chain];
    for (int64_t i = chained; i < length; ++i) sum += values[row * pitch + i];
    sums[row * apart] = sum;
  }
}

HWY_INLINE uint64_t SumOfIntegers(const int64_t* values, int64_t length, size_t ahead) {
  const hn::ScalableTag<uint64_t> tag;
  constexpr int64_t kCount = hn::MaxLanes(tag);
  const auto* terms = reinterpret_cast<const uint64_t*>(values);
  auto lanes = hn::Zero(tag);
  int64_t i = 0;
  for (; i + kCount <= length; i += kCount) {
    Prefetch(terms + i, ahead);
    lanes = hn::Add(lanes, hn::LoadU(tag, terms + i));
  }
  uint64_t sum = i > 0 ? hn::GetLane(hn::SumOfLanes(tag, lanes)) : 0;
  for (; i < length; ++i) sum += terms[i];
  return sum;
}

// The first of the best values, or `earlier` if none beats that. The best is found first, and only
// then its place.
template <typename Rule>
HWY_INLINE typename Rule::State FirstBest(typename Rule::State earlier, bool has_earlier,
                                          const typename Rule::Value* values, int64_t length,
                                          size_t ahead, int64_t index) {
  using T = typename Rule::Value;
  const hn::ScalableTag<T> tag;
  constexpr int64_t kCount = hn::MaxLanes(tag);
  if (length < kCount) return OneByOne<Rule>(values, length, index);
  const int64_t last = length - kCount;
  auto lanes = hn::LoadU(tag, values);
  auto are_numbers = hn::Eq(lanes, lanes);
  Prefetch(values, ahead);
  for (int64_t i = kCount; i < length; i += kCount) {
    Prefetch(values + i, ahead);
    const auto next = hn::LoadU(tag, values + std::min(i, last));
    lanes = Rule::kLargest ? hn::Max(lanes, next) : hn::Min(lanes, next);
    if constexpr (std::is_floating_point_v<T>)
      are_numbers = hn::And(are_numbers, hn::Eq(next, next));
  }
  if (!hn::AllTrue(tag, are_numbers)) return OneByOne<Rule>(values, length, index);
  lanes = Rule::kLargest ? hn::MaxOfLanes(tag, lanes) : hn::MinOfLanes(tag, lanes);
  const T best = hn::GetLane(lanes);
  if constexpr (Rule::kLocates) {
    if (has_earlier && !Rule::Beats(best, earlier.value)) return earlier;
  } else if (best != 0) {  // zeros have two signs
    return best;
  }
  for (int64_t i = 0;; i = std::min(i + kCount, last)) {
    const int64_t lane =
        hn::FindFirstTrue(tag, hn::Eq(hn::LoadU(tag, values + i), hn::Set(tag, best)));
    if (lane >= 0) return Rule::Of(values[i + lane], index + i + lane);
  }
}

template <typename Rule>
class Reduce {
 public:
  using T = typename Rule::Value;
  using State = typename Rule::State;

  // If it `keeps_states`, the results are the sums as they were added, in doubles.
  Reduce(const Formula& values, const ReduceTask& task, bool keeps_states)
      : values_(values), task_(task), blocks_(task.blocks()), keeps_states_(keeps_states) {}

  void Run() const {
    const int64_t length = std::min(task_.count, kReduceBlock);
    const int64_t width = std::min(task_.inner, FormulaRuns::Longest(values_));
    ParallelFor(task_.outer * blocks_ * CeilDiv(task_.inner, width),
                kForEachGrain / (length * width) + 1, [&](int64_t begin, int64_t end) {
                  task_.along_rows ? AlongRows(begin, end) : DownColumns(begin, end);
                });
    if (task_.finishes(blocks_)) return;
    ParallelFor(task_.outer * task_.inner, kForEachGrain / blocks_ + 1,
                [&](int64_t begin, int64_t end) { Fold(begin, end); });
  }

 private:
  // Blocks are numbered row by row. A run holds several short rows, or several blocks of one row.
  HWY_NOINLINE void AlongRows(int64_t begin, int64_t end) const {
    FormulaRuns runs(values_);
    const int64_t full = std::min(task_.count, kReduceBlock);
    State states[kMostRows];
    State earlier = Rule::Empty();
    int64_t row = begin / blocks_;
    int64_t block = begin % blocks_;
    for (int64_t unit = begin, count = 0; unit < end; unit += count) {
      const int64_t first = block * kReduceBlock;
      const int64_t length = std::min(task_.count - first, full);
      const int64_t place = row * task_.count + first;
      const int64_t longest = std::min(runs.LongestAt(place), kMostRows * full);
      count = std::min(blocks_ > 1 ? longest / kReduceBlock : longest / full, end - unit);
      if (blocks_ > 1) count = std::clamp<int64_t>((task_.count - first) / kReduceBlock, 1, count);
      const auto* values = reinterpret_cast<const T*>(runs.Compute(place, count * length));
      const size_t ahead = runs.DistanceToLeaf(values, runs.longest());
      int64_t i = 0;
      if constexpr (std::is_same_v<State, double> && Rule::kSums) {
        constexpr int kTogether = hn::MaxLanes(hn::ScalableTag<double>()) < 4 ? 2 : 4;
        if (length >= kSumChains) {
          const int64_t apart = count / kTogether;
          for (; i < apart; ++i)
            SumRows<Rule, kTogether>(values + i * length, length, apart, ahead, states + i);
          for (i *= kTogether; i < count; ++i)
            SumRows<Rule, 1>(values + i * length, length, 1, ahead, states + i);
        }
        for (; i < count; ++i) states[i] = OneByOne<Rule>(values + i * length, length, 0);
      } else if constexpr (Rule::kSums) {
        for (; i < count; ++i) states[i] = SumOfIntegers(values + i * length, length, ahead);
      } else {
        for (; i < count; ++i) {
          const int64_t own = blocks_ > 1 ? block + i : 0;
          earlier = states[i] =
              FirstBest<Rule>(earlier, own > 0 && unit + i > begin, values + i * length, length,
                              ahead, task_.first + own * kReduceBlock);
        }
      }
      Deliver(unit, count, [&](int64_t j) HWY_ATTR { return states[j]; });
      (blocks_ == 1 ? row : block) += count;
      if (block == blocks_) {
        ++row;
        block = 0;
      }
    }
  }

  // A unit is a block of some neighbouring columns.
  HWY_NOINLINE void DownColumns(int64_t begin, int64_t end) const {
    FormulaRuns runs(values_);
    const int64_t inner = task_.inner;
    const int64_t groups = CeilDiv(inner, runs.longest());
    const int64_t most_rows = std::max<int64_t>(runs.longest() / inner, 1);
    alignas(64) Total<Rule> totals[kMostColumns];
    alignas(64) Place<Rule> places[Rule::kLocates ? kMostColumns : 1];
    for (int64_t unit = begin; unit < end; ++unit) {
      const auto [strip, group] = Divide(unit, groups);
      const auto [outer, block] = Divide(strip, blocks_);
      const int64_t column = group * runs.longest();
      const int64_t width = std::min(inner - column, runs.longest());
      const int64_t first = block * kReduceBlock;
      const int64_t length = std::min(task_.count - first, kReduceBlock);
      for (int64_t top = 0; top < length; top += most_rows) {
        const int64_t rows = std::min(most_rows, length - top);
        const auto* values = reinterpret_cast<const T*>(
            runs.Compute((outer * task_.count + first + top) * inner + column, rows * width));
        const size_t ahead = runs.DistanceToLeaf(values, std::max(inner, runs.longest()));
        const int64_t from = top == 0 ? 1 : 0;
        if (top == 0) {
          for (int64_t j = 0; j < width; ++j) totals[j] = static_cast<Total<Rule>>(values[j]);
          if constexpr (Rule::kLocates) std::fill_n(places, width, 0);
        }
        if (width < kNarrow) {
          for (int64_t j = 0; j < width; ++j) {
            Total<Rule> total = totals[j];
            Place<Rule> place = Rule::kLocates ? places[j] : 0;
            for (int64_t row = from; row < rows; ++row)
              Take<Rule>(total, place, values[row * width + j], top + row);
            totals[j] = total;
            if constexpr (Rule::kLocates) places[j] = place;
          }
          continue;
        }
        for (int64_t row = from; row < rows; ++row) {
          const T* line = values + row * width;
          const auto take = [&](int64_t j) HWY_ATTR {
            Take<Rule>(totals[j], places[Rule::kLocates ? j : 0], line[j], top + row);
          };
          constexpr int64_t kStep = kCacheLine / sizeof(T);
          int64_t j = 0;
          for (; j + kStep <= width; j += kStep) {
            Prefetch(line + j, ahead);
            MXPOOL_ACROSS_LANES for (int64_t lane = 0; lane < kStep; ++lane) take(j + lane);
          }
          for (; j < width; ++j) take(j);
        }
      }
      Deliver(strip * inner + column, width, [&](int64_t j) HWY_ATTR {
        return StateOf<Rule>(totals[j], task_.first + first + (Rule::kLocates ? places[j] : 0));
      });
    }
  }

  // Writes the results of some blocks, which may be the whole results.
  template <typename States>
  HWY_INLINE void Deliver(int64_t first, int64_t count, const States& state_of) const {
    if (task_.finishes(blocks_)) return Finish(first, count, state_of);
    State* partials = reinterpret_cast<State*>(task_.partials) + first;
    for (int64_t j = 0; j < count; ++j) partials[j] = state_of(j);
  }

  template <typename States>
  HWY_INLINE void Finish(int64_t first, int64_t count, const States& state_of) const {
    if constexpr (Rule::kSums && std::is_same_v<T, float>) {
      if (keeps_states_) {
        for (int64_t j = 0; j < count; ++j)
          reinterpret_cast<State*>(task_.out)[first + j] = state_of(j);
        return;
      }
    }
    auto* out = reinterpret_cast<typename Rule::Result*>(task_.out) + first;
    if (const int64_t divisor = task_.divisor; Rule::kSums && divisor != 1) {
      for (int64_t j = 0; j < count; ++j) out[j] = Rule::Finish(state_of(j), divisor);
    } else {
      for (int64_t j = 0; j < count; ++j) out[j] = Rule::Finish(state_of(j), 1);
    }
  }

  // Merges the blocks of each result, in order.
  HWY_NOINLINE void Fold(int64_t begin, int64_t end) const {
    const int64_t inner = task_.inner;
    for (int64_t i = begin, width = 0; i < end; i += width) {
      const auto [outer, column] = Divide(i, inner);
      width = std::min({inner - column, end - i, kMostColumns});
      const State* partials =
          reinterpret_cast<const State*>(task_.partials) + outer * blocks_ * inner + column;
      State* totals = reinterpret_cast<State*>(task_.totals) + i;
      if (width < kNarrow) {
        width = 1;
        State total = task_.first == 0 ? Rule::Empty() : *totals;
        for (int64_t block = 0; block < blocks_; ++block)
          total = Rule::Merge(total, partials[block * inner]);
        *totals = total;
      } else {
        if (task_.first == 0) std::fill_n(totals, width, Rule::Empty());
        for (int64_t block = 0; block < blocks_; ++block) {
          for (int64_t j = 0; j < width; ++j)
            totals[j] = Rule::Merge(totals[j], partials[block * inner + j]);
        }
      }
      if (task_.out != nullptr) Finish(i, width, [&](int64_t j) HWY_ATTR { return totals[j]; });
    }
  }

  // Fewer columns than this go one at a time, with their totals in registers.
  static constexpr int64_t kNarrow = 4;

  const Formula& values_;
  const ReduceTask& task_;
  int64_t blocks_;
  bool keeps_states_;
};

}  // namespace

void ReduceAll(const Formula& values, const ReduceTask& task, bool keeps_states) {
  VisitComputeType(values.last().dtype, [&](auto zero) {
    VisitReducer<decltype(zero)>(task.reduction, [&](auto rule) {
      Reduce<decltype(rule)>(values, task, keeps_states).Run();
    });
  });
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(ReduceAll);

void ReduceOnCpu(const Formula& values, const ReduceTask& task) {
  // Floats are widened as they are added, so a last cast to doubles needs no pass of its own.
  const Formula::Step& last = values.last();
  const bool only_widens = task.reduction == Reduction::kSum && task.divisor == 1 &&
                           last.action == Formula::Action::kCast && last.from == DType::kFloat32 &&
                           last.dtype == DType::kFloat64;
  if (!only_widens) return HWY_DYNAMIC_DISPATCH(ReduceAll)(values, task, false);
  Formula floats = values;
  --floats.num_steps;
  HWY_DYNAMIC_DISPATCH(ReduceAll)(floats, task, true);
}

}  // namespace mxpool
#endif
