// A vectorised quicksort of 32-bit and 64-bit integers, in place. Included once for each vector
// target. Highway's own lies in a second library, and cannot stop at the first k.
#if defined(MXPOOL_QUICKSORT_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_QUICKSORT_CPU_INL_H_
#undef MXPOOL_QUICKSORT_CPU_INL_H_
#else
#define MXPOOL_QUICKSORT_CPU_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "storage/base/arithmetic.h"
#include "storage/device/for_each.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET == HWY_SCALAR

template <typename Word>
void Quicksort(Word* words, int64_t count, int64_t k) {
  std::nth_element(words, words + k, words + count);
  std::sort(words, words + k);
}

#else

template <typename Word>
class Quicksorter {
 public:
  // Words that are still to be sorted, of which only the least `k` need be in order.
  struct Range {
    Word* words;
    int64_t count;
    int64_t k;
    int splits_left;  // then the pivots count as unlucky
  };

  static void Sort(Range range) {
    while (range.k > 0 && range.count > kMostInNetwork) {
      const auto [low, high] = Split(range);
      Sort(low);
      range = high;
    }
    if (range.k > 0 && range.count > 1) SortFew(range.words, range.count);
  }

  static std::pair<Range, Range> Split(const Range& range) {
    const auto [words, count, k, splits_left] = range;
    if (splits_left == 0) {
      std::sort(words, words + count);
      return {};
    }
    const Word pivot = PivotOf(range);
    int64_t low = Partition(words, count, pivot);
    const Range below{words, low, std::min(k, low), splits_left - 1};
    // If the pivot is the least word, all its copies are set aside.
    if (low == 0) low = pivot == kLargest ? count : Partition(words, count, pivot + 1);
    return {below, {words + low, count - low, k - low, splits_left - 1}};
  }

 private:
  using Tag = hn::ScalableTag<Word>;
  using Vector = hn::Vec<Tag>;

  static constexpr Tag kTag{};
  static constexpr Word kLargest = std::numeric_limits<Word>::max();
  static constexpr int kWidth = hn::MaxLanes(kTag);
  static constexpr int kMostVectors = 16;
  static constexpr int kMostInNetwork = kMostVectors * kWidth;
  static constexpr int kUnroll = 4;
  static constexpr int kBlock = kUnroll * kWidth;

  // One stage of a bitonic network, in which place p meets place p ^ kFlips. A place's low bits
  // number its vector and its high bits its lane, so that most stages need no shuffle.
  template <int kFlips, int kVectors>
  static HWY_INLINE void Exchange(Vector (&v)[kVectors]) {
    constexpr int kLaneFlips = kFlips / kVectors;
    const Vector lanes = hn::Iota(kTag, 0);
    const auto across = hn::IndicesFromVec(kTag, hn::Xor(lanes, hn::Set(kTag, kLaneFlips)));
    const auto is_later = hn::Gt(lanes, hn::Xor(lanes, hn::Set(kTag, kLaneFlips)));
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      const int j = i ^ (kFlips % kVectors);
      if (j < i) continue;
      const Vector other = kLaneFlips == 0 ? v[j] : hn::TableLookupLanes(v[j], across);
      const Vector least = hn::Min(v[i], other);
      // With AVX-512 only one port takes a minimum or maximum, and this is one step for the other.
      const Vector most =
          HWY_TARGET <= HWY_AVX3 ? hn::Xor(least, hn::Xor(v[i], other)) : hn::Max(v[i], other);
      if constexpr (kLaneFlips == 0) {
        v[i] = least;
        v[j] = most;
      } else {
        v[j] = hn::TableLookupLanes(hn::IfThenElse(is_later, least, most), across);
        v[i] = hn::IfThenElse(is_later, most, least);
      }
    }
  }

  // Merges sorted runs of kRun places in pairs, until one is left.
  template <int kRun = 1, int kGap = kRun, int kVectors>
  static HWY_INLINE void Merge(Vector (&v)[kVectors]) {
    Exchange<kGap == kRun ? 2 * kRun - 1 : kGap>(v);
    if constexpr (kGap > 1) {
      Merge<kRun, kGap / 2>(v);
    } else if constexpr (2 * kRun < kVectors * kWidth) {
      Merge<2 * kRun>(v);
    }
  }

  // Brings the network's places into the order of memory.
  template <int kLanesLeft = kWidth, int kVectors>
  static HWY_INLINE void Transpose(Vector (&v)[kVectors]) {
    if constexpr (kVectors > 1 && kLanesLeft > 1) {
      Vector dealt[kVectors];
#pragma GCC unroll 16
      for (int i = 0; i < kVectors / 2; ++i) {
        dealt[i] = hn::ConcatEven(kTag, v[2 * i + 1], v[2 * i]);
        dealt[i + kVectors / 2] = hn::ConcatOdd(kTag, v[2 * i + 1], v[2 * i]);
      }
      Transpose<kLanesLeft / 2>(dealt);
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) v[i] = dealt[i];
    }
  }

  template <int kVectors>
  static HWY_NOINLINE void SortInNetwork(Word* words, int64_t count) {
    Vector v[kVectors];
    const auto is_given = [count](int i) HWY_ATTR {
      return hn::Lt(hn::Iota(kTag, i * kWidth), hn::Set(kTag, static_cast<Word>(count)));
    };
#if HWY_MEM_OPS_MIGHT_FAULT
    HWY_ALIGN Word padded[kVectors * kWidth];
    Word* const at = static_cast<Word*>(std::memcpy(padded, words, count * sizeof(Word)));
#else
    Word* const at = words;
#endif
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      v[i] = hn::IfThenElse(is_given(i), hn::MaskedLoad(is_given(i), kTag, at + i * kWidth),
                            hn::Set(kTag, kLargest));
    }
    Merge(v);
    Transpose(v);
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      if (HWY_MEM_OPS_MIGHT_FAULT) {
        hn::Store(v[i], kTag, at + i * kWidth);
      } else {
        hn::BlendedStore(v[i], is_given(i), kTag, at + i * kWidth);
      }
    }
    if (HWY_MEM_OPS_MIGHT_FAULT) std::memcpy(words, at, count * sizeof(Word));
  }

  template <int kVectors = kMostVectors>
  static HWY_INLINE void SortFew(Word* words, int64_t count) {
    if constexpr (kVectors > 1) {
      if (count <= kVectors / 2 * kWidth) return SortFew<kVectors / 2>(words, count);
    }
    SortInNetwork<kVectors>(words, count);
  }

  // The median of a sample or, if few words are wanted, a sample that is likely just beyond them.
  static HWY_INLINE Word PivotOf(const Range& range) {
    constexpr int kSamples = 16;
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // its multiples follow no period
    Word samples[kSamples];
    uint64_t fraction = kGoldenRatio * kGoldenRatio * range.count;
    for (Word& sample : samples) {
      fraction += kGoldenRatio;
      sample = range.words[static_cast<unsigned __int128>(fraction) * range.count >> 64];
    }
    SortFew(samples, kSamples);
    int rank = kSamples / 2;
    while (rank > 1 && range.k * 2 * kSamples < range.count * (rank - 1)) --rank;
    return samples[rank];
  }

  // For each set of lanes, the order that puts them before the others, in four bits for a lane.
  // Highway's Compress has such tables too, but GCC copies them to the stack at every call.
  static constexpr auto kOrders = [] {
    std::array<uint32_t, 1 << std::min(kWidth, 8)> orders{};
    for (size_t set = 0; set < orders.size(); ++set) {
      int shift = 0;
      for (const size_t is_in : {1, 0}) {
        for (int lane = 0; lane < std::min(kWidth, 8); ++lane) {
          if ((set >> lane & 1) == is_in) orders[set] |= lane << 4 * shift++;
        }
      }
    }
    return orders;
  }();

  // A vector that starts with the low lanes, and one that ends with the others.
  struct Parted {
    HWY_INLINE Parted(Vector v, hn::Mask<Tag> is_low) {
      if constexpr (kWidth > 8) {
        lows = hn::Compress(v, is_low);
        highs = hn::Reverse(kTag, hn::Compress(v, hn::Not(is_low)));
      } else {
        const hn::RebindToUnsigned<Tag> d;
        uint8_t set[8];
        hn::StoreMaskBits(kTag, is_low, set);
        const auto order = hn::Shr(hn::Set(d, kOrders[set[0]]), hn::ShiftLeft<2>(hn::Iota(d, 0)));
        lows = highs =
            hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, hn::And(order, hn::Set(d, 7))));
      }
    }

    Vector lows;
    Vector highs;
  };

  // The room between the words below the pivot and the others. Each end may be overwritten for the
  // length of a vector.
  struct Gap {
    HWY_INLINE void Put(Vector v, Vector pivot) {
      const auto is_low = hn::Lt(v, pivot);
      const Parted parted(v, is_low);
      hn::StoreU(parted.lows, kTag, begin);
      hn::StoreU(parted.highs, kTag, end - kWidth);
      const auto low = static_cast<int64_t>(hn::CountTrue(kTag, is_low));
      begin += low;
      end -= kWidth - low;
    }

    Word* begin;
    Word* end;
  };

  // Moves the words below the pivot to the front, and counts them. Some words from both ends are
  // held aside, which opens the gap, and each block is then read from the end that has less room.
  static HWY_NOINLINE int64_t Partition(Word* words, int64_t count, Word pivot) {
    const Vector pivots = hn::Set(kTag, pivot);
    const int64_t odd = count % kBlock;
    HWY_ALIGN Word held[3 * kBlock];
    std::memcpy(held, words + count - kBlock, kBlock * sizeof(Word));
    std::memcpy(held + kBlock, words, 2 * kBlock * sizeof(Word));
    Gap gap{words, words + count};
    const Word* front = words + kBlock + odd;
    const Word* back = words + count - kBlock;
    while (front != back) {
      const bool from_front = front - gap.begin <= gap.end - back;
      const Word* block = from_front ? front : back - kBlock;
      front += from_front ? kBlock : 0;
      back -= from_front ? 0 : kBlock;
      Vector v[kUnroll];
#pragma GCC unroll 16
      for (int i = 0; i < kUnroll; ++i) v[i] = hn::LoadU(kTag, block + i * kWidth);
#pragma GCC unroll 16
      for (const Vector& each : v) gap.Put(each, pivots);
    }
    // The partial vector goes first, while the gap is still wide.
    int64_t whole = 2 * kBlock + RoundDown<int64_t>(odd, kWidth);
    const Vector last = hn::Load(kTag, held + whole);
    const auto is_given = hn::FirstN(kTag, odd % kWidth);
    const auto is_low = hn::And(is_given, hn::Lt(last, pivots));
    const auto is_high = hn::AndNot(is_low, is_given);
    hn::StoreU(Parted(last, is_low).lows, kTag, gap.begin);
    hn::StoreU(Parted(last, hn::Not(is_high)).highs, kTag, gap.end - kWidth);
    gap.begin += hn::CountTrue(kTag, is_low);
    gap.end -= hn::CountTrue(kTag, is_high);
    while ((whole -= kWidth) > 0) gap.Put(hn::Load(kTag, held + whole), pivots);
    // The first vector fills the gap exactly, so its two stores overlap.
    const Vector first = hn::Load(kTag, held);
    const auto is_first_low = hn::Lt(first, pivots);
    const size_t lows = hn::CountTrue(kTag, is_first_low);
    const Parted parted(first, is_first_low);
    hn::StoreU(hn::IfThenElse(hn::FirstN(kTag, lows), parted.lows, parted.highs), kTag, gap.begin);
    return gap.begin + lows - words;
  }
};

// Puts the least k words first, in rising order. Threads share a long list.
template <typename Word>
void Quicksort(Word* words, int64_t count, int64_t k) {
  using Sorter = Quicksorter<Word>;
  using Range = typename Sorter::Range;
  const Range whole{words, count, k, 2 * BitWidth(count)};
  if (count <= kForEachGrain || NumThreads() == 1) return Sorter::Sort(whole);
  const int64_t longest = std::max(kForEachGrain / 2, count / (int64_t{4} * NumThreads()));
  std::vector<Range> short_ones;
  for (std::vector<Range> long_ones{whole}; !long_ones.empty();) {
    std::vector<std::pair<Range, Range> > halves(long_ones.size());
    ParallelFor(static_cast<int64_t>(halves.size()), 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i) halves[i] = Sorter::Split(long_ones[i]);
    });
    long_ones.clear();
    for (const auto& [low, high] : halves) {
      for (const Range& half : {low, high}) {
        if (half.k > 0) (half.count > longest ? long_ones : short_ones).push_back(half);
      }
    }
  }
  ParallelFor(static_cast<int64_t>(short_ones.size()), 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) Sorter::Sort(short_ones[i]);
  });
}

#endif

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
