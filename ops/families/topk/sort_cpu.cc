#include <algorithm>
#include <limits>
#include <type_traits>

#include "ops/families/topk/sort_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/topk/sort_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/topk/quicksort_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// Converts between a score's bits and a key, an integer of that size that is less for a better
// score. Both zeros have one key, and so do all NaNs.
template <typename Word>
struct SortKeys {
  using Float = std::conditional_t<sizeof(Word) == sizeof(float), float, double>;
  static constexpr Word kLast = std::numeric_limits<Word>::max();
  static constexpr Word kMinusZero = std::numeric_limits<Word>::min();

  static HWY_INLINE Word Nan() { return BitCast<Word>(std::numeric_limits<Float>::quiet_NaN()); }
  static HWY_INLINE bool IsNanBits(Word bits) {
    return (bits & kLast) > BitCast<Word>(std::numeric_limits<Float>::infinity());
  }

  HWY_INLINE Word KeyOf(Word bits) const {
    if (!is_float) return bits ^ flip;
    const Word size = bits & kLast;
    return IsNanBits(bits) ? kLast : (bits < 0 ? -size : size) ^ flip;
  }

  HWY_INLINE Word BitsOf(Word key) const {
    const Word rising = key ^ flip;
    if (!is_float) return rising;
    return key == kLast ? Nan() : rising < 0 ? -rising | kMinusZero : rising;
  }

  bool is_float;
  Word flip;  // all ones for a falling order
};

template <typename Word>
class RowSort {
 public:
  explicit RowSort(const SortTask& task)
      : task_(task), keys_{IsFloat(task.dtype), task.order.ascending ? Word{0} : Word{-1}} {}

  // The rows take turns at the first one's scratch, which then stays in the cache.
  void SortRows(int64_t begin, int64_t end) const {
    const int64_t length = task_.length;
    const int64_t k = task_.k;
    for (int64_t row = begin; row < end; ++row) {
      const Word* scores = reinterpret_cast<const Word*>(task_.scores) + row * length;
      Word* values =
          task_.values != nullptr ? reinterpret_cast<Word*>(task_.values) + row * k : nullptr;
      const auto words_for = [&](auto* result) {
        return k < length ? reinterpret_cast<decltype(result)>(task_.scratch) + begin * length
                          : result;
      };
      if (task_.indices == nullptr) {
        SortValues(scores, words_for(values), values);
      } else {
        int64_t* indices = task_.indices + row * k;
        SortIndices(scores, words_for(indices), indices, values);
      }
    }
  }

 private:
  // Calls step(keys, i) for each i below the count, in a loop that the compiler can vectorise.
  template <typename Step>
  HWY_INLINE void ForEachWord(int64_t count, const Step& step) const {
    const auto run = [&](int64_t begin, int64_t end) HWY_ATTR {
      const Step own = step;
      const SortKeys<Word> keys = keys_;
      for (int64_t i = begin; i < end; ++i) own(keys, i);
    };
    if (count <= 2 * kForEachGrain) return run(0, count);
    ParallelFor(count, kForEachGrain, run);
  }

  // Equal scores differ at most in the sign of a zero, so only zeros need a stable order.
  HWY_INLINE void SortValues(const Word* scores, Word* words, Word* values) const {
    ForEachWord(task_.length,
                [=](auto keys, int64_t i) HWY_ATTR { words[i] = keys.KeyOf(scores[i]); });
    Quicksort(words, task_.length, task_.k);
    Word zeros = 0;
    for (int64_t i = 0; keys_.is_float && i < task_.k; ++i) zeros |= words[i] == keys_.flip ? 1 : 0;
    ForEachWord(task_.k, [=](auto keys, int64_t i) HWY_ATTR { values[i] = keys.BitsOf(words[i]); });
    if (zeros != 0) SignZeros(scores, values);
  }

  HWY_NOINLINE void SignZeros(const Word* scores, Word* values) const {
    const Word* end = scores + task_.length;
    if (std::count(scores, end, SortKeys<Word>::kMinusZero) == 0) return;
    for (int64_t at = std::find(values, values + task_.k, 0) - values; at < task_.k && scores < end;
         ++scores) {
      if ((*scores & SortKeys<Word>::kLast) == 0) values[at++] = *scores;
    }
  }

  int index_bits() const { return BitWidth(task_.length - 1); }
  int64_t index_mask() const { return (int64_t{1} << index_bits()) - 1; }

  HWY_INLINE void SortIndices(const Word* scores, int64_t* words, int64_t* indices,
                              Word* values) const {
    SortTagged(scores, words, task_.length, task_.k, [](int64_t i) { return i; });
    const int64_t mask = index_mask();
    ForEachWord(task_.k, [=](auto, int64_t i) HWY_ATTR { indices[i] = words[i] & mask; });
    if (values == nullptr) return;
    ForEachWord(task_.k, [=](auto keys, int64_t i) HWY_ATTR {
      const Word bits = scores[indices[i]];
      values[i] = keys.is_float && keys.IsNanBits(bits) ? keys.Nan() : bits;
    });
  }

  // Each word has a score's index in its low bits, and as much of the key as fits above them. Words
  // that then tie are sorted again, by the rest of their keys.
  template <typename IndexOf>
  HWY_INLINE void SortTagged(const Word* scores, int64_t* words, int64_t count, int64_t k,
                             IndexOf index_of) const {
    const int bits = index_bits();
    Word least = std::numeric_limits<Word>::min();
    Word most = std::numeric_limits<Word>::max();
    if (8 * sizeof(Word) + bits > 63) {
      std::swap(least, most);
      const SortKeys<Word> keys = keys_;
      for (int64_t i = 0; i < count; ++i) {
        const Word key = keys.KeyOf(scores[index_of(i)]);
        least = std::min(least, key);
        most = std::max(most, key);
      }
    }
    const auto base = static_cast<uint64_t>(least);
    const int dropped = std::max(BitWidth(static_cast<uint64_t>(most) - base) + bits - 63, 0);
    ForEachWord(count, [=](auto keys, int64_t i) HWY_ATTR {
      const int64_t index = index_of(i);
      const uint64_t rise = static_cast<uint64_t>(keys.KeyOf(scores[index])) - base;
      words[i] = static_cast<int64_t>(rise >> dropped << bits) | index;
    });
    if (!std::is_sorted(words, words + count)) Quicksort(words, count, k);
    if (dropped > 0) SortTies(scores, words, count, k);
  }

  HWY_NOINLINE void SortTies(const Word* scores, int64_t* words, int64_t count, int64_t k) const {
    const int64_t mask = index_mask();
    const auto tie = [mask](int64_t a, int64_t b) { return (a ^ b) <= mask; };
    // Those that tie with the k-th may lie anywhere behind it. Counting them first is quicker.
    const auto ties_last = [tie, last = words[k - 1]](int64_t word) { return tie(word, last); };
    int64_t behind = 0;
    for (int64_t i = k; i < count; ++i) behind += ties_last(words[i]) ? 1 : 0;
    if (behind > 0) std::partition(words + k, words + count, ties_last);
    int64_t* end = words + k + behind;
    for (int64_t* run = words; (run = std::adjacent_find(run, end, tie)) != end;) {
      int64_t* after = std::find_if(run, end, [&](int64_t word) { return !tie(word, *run); });
      SortTagged(scores, run, after - run, std::min(after, words + k) - run,
                 [run, mask](int64_t i) { return run[i] & mask; });
      run = after;
    }
  }

  SortTask task_;
  SortKeys<Word> keys_;
};

}  // namespace

void SortSomeRows(const SortTask& task, int64_t begin, int64_t end) {
  if (SizeOf(task.dtype) == sizeof(int32_t)) return RowSort<int32_t>(task).SortRows(begin, end);
  RowSort<int64_t>(task).SortRows(begin, end);
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(SortSomeRows);

void SortOnCpu(const SortTask& task) {
  // Threads share each of a few long rows.
  const bool shares_rows = task.length > kForEachGrain && task.rows < int64_t{4} * NumThreads();
  ParallelFor(
      task.rows, shares_rows ? task.rows : kForEachGrain / 2 / task.length + 1,
      [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(SortSomeRows)(task, begin, end); });
}

}  // namespace mxpool
#endif
