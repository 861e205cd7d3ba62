#include "ops/families/topk/product_search.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/topk/product_search_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/topk/byte_screen_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// Offers a product's tiles to the heaps. Nearly every tile is dismissed while still in registers.
struct SelectSink {
  template <int kRows, int kVectors>
  HWY_INLINE void Take(const Floats (&scores)[kRows][kVectors], int64_t row, int64_t column,
                       int count) {
    if (HWY_LIKELY(thresholds.AllFallShort(scores, row))) return;
    alignas(64) float tile[kRows][kVectors * kLanes];
    StoreTile<float>(scores, tile[0], kVectors * kLanes);
    for (int r = 0; r < kRows; ++r) thresholds.Offer(row + r, column, tile[r], count);
  }

  HWY_INLINE void EndRows(int64_t /*row*/, int /*rows*/, int64_t /*column*/, int /*count*/) const {}

  Thresholds& thresholds;
};

// Not inlined, so that a deep product does not also carry this function's panel on its stack.
HWY_NOINLINE void SelectInShallowPart(const ProductTask& task, const ProductPart& part,
                                      SelectSink sink) {
  MultiplyPart<float, kPanel>(task, part, sink);
}

void SelectExactly(const ProductTask& task, const ProductPart& part, Thresholds& thresholds) {
  SelectSink sink{thresholds};
  if (task.depth > kChainLength) return MultiplyDeepPart<kPanel>(task, part, sink);
  SelectInShallowPart(task, part, sink);
}

// Computes single scores with the same chains of multiply-adds as the product. A few pairs run side
// by side, since each step of a chain waits for the step before.
class PairScorer {
 public:
  PairScorer(const ProductTask& task, Thresholds& thresholds)
      : task_(task), thresholds_(thresholds) {}

  HWY_INLINE void Add(int64_t row, int64_t column) {
    rows_[count_] = row;
    columns_[count_] = column;
    if (++count_ == kPairs) Flush();
  }

  HWY_NOINLINE void Flush() {
    if (count_ == 0) return;
    const hn::CappedTag<float, 1> d;
    alignas(64) float room[kPairs][kMostScreenedDepth];
    const float* queries[kPairs];
    const float* items[kPairs];
    for (int i = 0; i < kPairs; ++i) {
      const int64_t row = rows_[i < count_ ? i : 0];
      queries[i] = task_.RowAt(row);
      items[i] = i < count_ ? ColumnIn(task_, columns_[i], room[i]) : items[0];
    }
    float scores[kPairs];
    for (int64_t first = 0; first < task_.depth; first += kChainLength) {
      const int64_t end = std::min(first + kChainLength, task_.depth);
      hn::Vec<decltype(d)> sums[kPairs];
      MXPOOL_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
      for (int64_t k = first; k < end; ++k) {
        MXPOOL_UNROLL for (int i = 0; i < kPairs; ++i) {
          sums[i] = hn::MulAdd(hn::LoadU(d, queries[i] + k), hn::LoadU(d, items[i] + k), sums[i]);
        }
      }
      float ends[kPairs];
      MXPOOL_UNROLL for (int i = 0; i < kPairs; ++i) ends[i] = hn::GetLane(sums[i]);
      for (int i = 0; i < count_; ++i) {
        if (end == task_.depth && task_.bias != nullptr)
          ends[i] += reinterpret_cast<const float*>(task_.bias)[task_.PlaceOf(columns_[i])];
        scores[i] = first == 0 ? ends[i] : scores[i] + ends[i];
      }
    }
    for (int i = 0; i < count_; ++i) thresholds_.Offer(rows_[i], columns_[i], scores + i, 1);
    count_ = 0;
  }

 private:
  static constexpr int kPairs = 4;

  const ProductTask& task_;
  Thresholds& thresholds_;
  int count_ = 0;
  int64_t rows_[kPairs] = {};
  int64_t columns_[kPairs] = {};
};

HWY_NOINLINE void MeasureColumns(const ProductTask task, int64_t begin, int64_t end,
                                 float* lengths) {
  alignas(64) float room[kMostScreenedDepth];
  for (int64_t column = begin; column < end; ++column) {
    FetchAhead(task, column);
    lengths[column - begin] = LengthScreen::LengthOf(ColumnIn(task, column, room), task.depth);
  }
}

Panel PanelAt(const ProductTask& task, int64_t first, int64_t end) {
  return {task, first, static_cast<int>(std::min<int64_t>(kPanel, end - first))};
}

// One thread's part of a search.
class Searcher {
 public:
  Searcher(const SearchJob& job, const ProductPart& part, Thresholds& thresholds)
      : job_(job),
        part_(part),
        thresholds_(thresholds),
        lengths_(*job.rows, thresholds),
        bytes_(*job.rows, thresholds, job.task.depth),
        sums_(*job.rows, thresholds) {}

  void ForFewRows() {
    const ProductTask& task = job_.task;
    int64_t first = part_.first_column;
    if (task.listed == nullptr && task.right_scales == nullptr)
      VisitLoader(task.right_format, [&](auto load) HWY_ATTR { first = InStreams(load); });
    for (; first < part_.end_column; first += kPanel) {
      const Panel panel = PanelAt(task, first, part_.end_column);
      candidates_.SetAll(part_, panel);
      sums_.Narrow(panel, candidates_);
      Finish(panel, true);
    }
  }

  void ForRoundedTable() {
    const RoundedTable& table = *job_.table;
    const size_t bytes = table.rounding().layout.PanelWords(job_.task.depth) * sizeof(int32_t);
    thresholds_.ids.lowest_to_come = 0;
    for (int64_t first = part_.first_column; first < part_.end_column; first += kPanel) {
      const Panel panel = PanelAt(job_.task, first, part_.end_column);
      lengths_.Narrow(part_, panel, table.extent(first / kPanel), candidates_);
      if (candidates_.count == 0) continue;
      const int32_t* words = table.words(first / kPanel);
      FetchNextChunk(words, bytes);
      bytes_.Narrow(table.rounding().layout, words, candidates_);
      Finish(panel, false);
    }
  }

  void ForManyRows() {
    strip_ = NewStrip(job_.task.depth);
    words_ = NewAligned<int32_t>(job_.rounding->layout.PanelWords(job_.task.depth));
    for (int64_t first = part_.first_column; first < part_.end_column; first += kChunk) {
      const int64_t end = std::min(first + kChunk, part_.end_column);
      if (job_.by_length != nullptr && job_.by_length->Tries()) {
        job_.by_length->Note(FromLongest(first, end));
        continue;
      }
      for (int64_t column = first; column < end; column += kPanel) {
        const Panel panel = PanelAt(job_.task, column, end);
        candidates_.SetAll(part_, panel);
        RoundAndFinish(panel);
      }
    }
  }

 private:
  // How many columns are sorted by length at a time.
  static constexpr int64_t kChunk = 4096;

  // Screens several distant panels at a time. Returns the first column that it did not reach.
  template <typename Load>
  int64_t InStreams(Load load) {
    constexpr int kStreams = SumScreen::kStreams;
    int64_t first = part_.first_column;
    while (part_.end_column - first >= kStreams * kPanel) {
      const int64_t apart = std::min(
          RoundDown<int64_t>((part_.end_column - first) / kStreams, kPanel), kChunk - kPanel);
      thresholds_.ids.lowest_to_come = thresholds_.ids.Of(first);
      for (int64_t column = first; column < first + apart; column += kPanel) {
        uint64_t kept[kStreams][kMostSummedRows];
        sums_.NarrowStreams(job_.task, column, apart, load, kept);
        for (int s = 0; s < kStreams; ++s) {
          candidates_.count = 0;
          for (int64_t row = 0; row < job_.task.rows; ++row) candidates_.Keep(row, kept[s][row]);
          Finish({job_.task, column + s * apart, kPanel}, true);
        }
      }
      first += kStreams * apart;
    }
    return first;
  }

  // Searches the columns from the longest down. Returns whether the length screen paid.
  HWY_NOINLINE bool FromLongest(int64_t begin, int64_t end) {
    const int64_t count = end - begin;
    float lengths[kChunk];
    int64_t order[kChunk];
    int64_t places[kChunk];
    MeasureColumns(job_.task, begin, end, lengths);
    SortByLength(lengths, count, order);
    for (int64_t i = 0; i < count; ++i) places[i] = job_.task.PlaceOf(begin + order[i]);
    const ProductTask sorted = job_.task.Listed(places, count);
    const ItemIds ids = thresholds_.ids;
    thresholds_.ids.lowest_to_come = ids.Of(begin);
    thresholds_.ids.listed = places;
    int64_t kept = 0;
    for (int64_t first = 0; first < count; first += kPanel) {
      const Panel panel = PanelAt(sorted, first, count);
      Extent extent;
      for (int64_t i = first; i < first + panel.count; ++i)
        extent.Cover({lengths[order[i]], BiasBound(sorted, i, job_.rows->sign)});
      lengths_.Narrow(part_, panel, extent, candidates_);
      if (candidates_.count == 0) continue;
      kept += (candidates_.count + kPackingInRows) * panel.count;
      RoundAndFinish(panel);
    }
    thresholds_.ids = ids;
    return kept < (part_.end_row - part_.first_row) * count * 3 / 4;
  }

  HWY_NOINLINE void RoundAndFinish(const Panel& panel) {
    RoundPanel(panel, *job_.rounding, job_.rows->sign, strip_.get(), words_.get());
    bytes_.Narrow(job_.rounding->layout, words_.get(), candidates_);
    Finish(panel, false);
  }

  HWY_INLINE void Finish(const Panel& panel, bool is_summed) {
    if (HWY_UNLIKELY(candidates_.count > 0)) Score(panel, is_summed);
  }

  // Scores the candidates exactly. If many are left, as at the start and among ties, computing the
  // whole panel costs less than computing them one by one.
  HWY_NOINLINE void Score(const Panel& panel, bool is_summed) {
    constexpr int64_t kScoresForOnePair = 24;
    const int64_t rows = part_.end_row - part_.first_row;
    if (candidates_.pairs() * kScoresForOnePair > (rows + kPackingInRows) * kPanel) {
      const ProductPart whole{0, part_.first_row, part_.end_row, panel.first,
                              panel.first + panel.count};
      return SelectExactly(panel.task, whole, thresholds_);
    }
    if (!is_summed) sums_.Narrow(panel, candidates_);
    PairScorer scorer(panel.task, thresholds_);
    for (int64_t i = 0; i < candidates_.count; ++i) {
      for (uint64_t bits = candidates_.columns[i]; bits != 0; bits &= bits - 1)
        scorer.Add(candidates_.rows[i], panel.first + __builtin_ctzll(bits));
    }
    scorer.Flush();
  }

  // Packing a panel takes as long as multiplying this many rows with it.
  static constexpr int64_t kPackingInRows = 16;

  const SearchJob& job_;
  const ProductPart& part_;
  Thresholds& thresholds_;
  LengthScreen lengths_;
  ByteScreen bytes_;
  SumScreen sums_;
  Candidates candidates_;
  hwy::AlignedFreeUniquePtr<float[]> strip_;
  hwy::AlignedFreeUniquePtr<int32_t[]> words_;
};

}  // namespace

void SearchPart(const SearchJob& job, const ProductPart& part) {
  ItemIds ids = job.ids;
  ids.listed = job.task.listed;
  Thresholds thresholds(job.heaps, part, ids, job.rows, job.rounding != nullptr);
  if (job.rows == nullptr) return SelectExactly(job.task, part, thresholds);
  Searcher searcher(job, part, thresholds);
  if (job.rounding == nullptr) return searcher.ForFewRows();
  if constexpr (kHasByteProducts) {
    if (job.table != nullptr) return searcher.ForRoundedTable();
    searcher.ForManyRows();
  }
}

void RoundPanels(const ProductTask& sorted, const float* lengths, int64_t begin, int64_t end,
                 const RoundedTable& table) {
  if (!kHasByteProducts) return;
  const auto strip = NewStrip(sorted.depth);
  for (int64_t number = begin; number < end; ++number) {
    const Panel panel = PanelAt(sorted, number * kPanel, sorted.columns);
    RoundPanel(panel, table.rounding(), 1, strip.get(), table.words(number));
    Extent extent;
    for (int64_t i = panel.first; i < panel.first + panel.count; ++i)
      extent.Cover({lengths[sorted.PlaceOf(i)], BiasBound(sorted, i, 1)});
    table.extent(number) = extent;
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(LayoutOfBytes);
HWY_EXPORT(SearchPart);
HWY_EXPORT(MeasureColumns);
HWY_EXPORT(RoundPanels);

ByteLayout ByteLayoutOfCpu() { return HWY_DYNAMIC_DISPATCH(LayoutOfBytes)(); }

void SearchPartOnCpu(const SearchJob& job, const ProductPart& part) {
  HWY_DYNAMIC_DISPATCH(SearchPart)(job, part);
}

void MeasureColumnsOnCpu(const ProductTask& task, int64_t begin, int64_t end, float* lengths) {
  HWY_DYNAMIC_DISPATCH(MeasureColumns)(task, begin, end, lengths);
}

void RoundPanelsOnCpu(const ProductTask& sorted, const float* lengths, int64_t begin, int64_t end,
                      const RoundedTable& table) {
  HWY_DYNAMIC_DISPATCH(RoundPanels)(sorted, lengths, begin, end, table);
}

}  // namespace mxpool
#endif
