#include "ops/families/topk/product_search.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/topk/product_search_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/topk/byte_screen_cpu-inl.h"
#include "ops/families/topk/exact_cpu-inl.h"
#include "ops/families/topk/repeats_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

HWY_NOINLINE void MeasureColumns(const ProductTask task, int64_t begin, int64_t end,
                                 float* lengths) {
  alignas(64) float room[kMostScreenedDepth];
  const bool is_plain = task.has_plain_right() && task.right_depth_stride == 1;
  for (int64_t column = begin; column < end; ++column) {
    FetchAhead(task, column);
    if (!is_plain) ReadColumn(task, column, room);
    const float* line = is_plain ? reinterpret_cast<const float*>(task.ColumnAt(column)) : room;
    lengths[column - begin] = LengthScreen::LengthOf(line, task.depth);
  }
}

// One thread's part of a search that has screens.
class Searcher {
 public:
  Searcher(const SearchJob& job, const ProductPart& part, Thresholds& thresholds)
      : job_(job),
        part_(part),
        thresholds_(thresholds),
        lines_(job.scoring.metric),
        lengths_(*job.rows, thresholds),
        bytes_(*job.rows, thresholds,
               job.rounding != nullptr ? job.rounding->DepthOf(job.task) : 0),
        sums_(*job.rows, thresholds, lines_) {}

  void BySums() {
    const bool streams = job_.task.listed == nullptr && rows() < ProductSearch::kFewestRoundedRows;
    for (int64_t first = streams ? InStreams() : part_.first_column; first < part_.end_column;
         first += kPanel) {
      SumAndFinish(Start(job_.task, first, part_.end_column));
    }
  }

  void ForRoundedTable() {
    const RoundedTable& table = *job_.table;
    const size_t bytes = table.rounding().layout.PanelWords(job_.task.depth) * sizeof(int32_t);
    if (table.rounding().metric == Metric::kDot)  // only then are the items not in their own order
      thresholds_.ids.lowest_to_come = job_.ids.Of(0);
    for (int64_t first = part_.first_column; first < part_.end_column; first += kPanel) {
      const Panel panel = Start(job_.task, first, part_.end_column);
      lengths_.Narrow(part_, panel, table.extent(first / kPanel), candidates_);
      if (candidates_.count == 0) continue;
      const int32_t* words = table.words(first / kPanel);
      FetchNextChunk(words, bytes);
      bytes_.Narrow(table.rounding().layout, words, candidates_);
      if (HWY_LIKELY(candidates_.count == 0)) continue;
      if (table.is_checked_late()) {
        ForEachBit(candidates_.used(), [&](int i) { table.CheckColumns(job_.task, first + i, 1); });
      }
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
        const Panel panel = Start(job_.task, column, end);
        candidates_.SetAll(part_, panel);
        RoundAndFinish(panel);
      }
    }
  }

 private:
  // How many columns are sorted by length at a time.
  static constexpr int64_t kChunk = 4096;
  // Packing a panel takes as long as multiplying this many rows with it.
  static constexpr int64_t kPackingInRows = 16;

  int64_t rows() const { return part_.end_row - part_.first_row; }

  HWY_INLINE Panel Start(const ProductTask& task, int64_t first, int64_t end) {
    const Panel panel = Panel::At(task, first, end);
    lines_.StartPanel();
    thresholds_.StartPanel(first, panel.count);
    return panel;
  }

  // Makes panels of distant columns, because memory serves several streams faster than one. Returns
  // the first column that it did not reach.
  int64_t InStreams() {
    constexpr int kStreams = SumScreen::kGroup;
    constexpr int kOfEach = kPanel / kStreams;
    int64_t places[kPanel];
    const ProductTask listed = job_.task.Listed(places, kPanel);
    const ItemIds ids = thresholds_.ids;
    thresholds_.ids.listed = places;
    int64_t first = part_.first_column;
    while (part_.end_column - first >= kPanel) {
      const int64_t apart = std::min(
          RoundDown<int64_t>((part_.end_column - first) / kStreams, kOfEach), kChunk - kPanel);
      for (int64_t column = first; column < first + apart; column += kOfEach) {
        for (int i = 0; i < kPanel; ++i) places[i] = column + i % kStreams * apart + i / kStreams;
        thresholds_.ids.lowest_to_come = ids.Of(column);
        SumAndFinish(Start(listed, 0, kPanel));
      }
      first += kStreams * apart;
    }
    thresholds_.ids = ids;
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
      const Panel panel = Start(sorted, first, count);
      Extent extent;
      for (int64_t i = first; i < first + panel.count; ++i)
        extent.Cover({lengths[order[i]], BiasBound(sorted, i, job_.rows->sign)});
      lengths_.Narrow(part_, panel, extent, candidates_);
      if (candidates_.count == 0) continue;
      kept += (candidates_.count + kPackingInRows) * panel.count;
      RoundAndFinish(panel);
    }
    thresholds_.ids = ids;
    return kept < rows() * count * 3 / 4;
  }

  HWY_INLINE void SumAndFinish(const Panel& panel) {
    candidates_.SetAll(part_, panel);
    sums_.NarrowRows(panel, candidates_);
    if (HWY_UNLIKELY(candidates_.count > 0)) Finish(panel, true);
  }

  // Goes without the 8-bit screen for a while if that keeps leaving too much.
  HWY_NOINLINE void RoundAndFinish(const Panel& panel) {
    constexpr int64_t kLongestPause = 32;
    if (pause_ > 0) {
      --pause_;
      Finish(panel, false);
      return;
    }
    RoundPanel(panel, lines_, *job_.rounding, job_.rows->sign, strip_.get(), words_.get());
    bytes_.Narrow(job_.rounding->layout, words_.get(), candidates_);
    failures_ = candidates_.count > 0 && Finish(panel, false) ? failures_ + 1 : 0;
    pause_ = std::min(failures_ / 4, kLongestPause);
  }

  // Whether the whole panel costs less than the pairs that are left, at this many scores for each.
  bool IsCrowded(int64_t scores_for_one_pair) const {
    return candidates_.pairs() * scores_for_one_pair > (rows() + kPackingInRows) * kPanel;
  }

  // Scores the candidates. Returns whether so many were left that it took whole rows.
  HWY_NOINLINE bool Finish(const Panel& panel, bool is_summed) {
    uint64_t watched = 0;
    if (job_.mirror == nullptr && panel.task.right_depth_stride == 1 &&
        candidates_.pairs() >= std::max<int64_t>(rows() / 4, 2) && repeats_.Looks()) {
      watched = repeats_.Unknown(panel, candidates_.used(), thresholds_.ids);
      candidates_.KeepOnly(watched);
    }
    const bool is_crowded =
        candidates_.count > 0 && (job_.scoring.is_distance() ? FinishDistances(panel, is_summed)
                                                             : FinishProducts(panel, is_summed));
    repeats_.NoteLosers(panel, watched & ~thresholds_.won(), thresholds_.ids);
    return is_crowded;
  }

  bool FinishProducts(const Panel& panel, bool is_summed) {
    if (!is_summed && !IsCrowded(3 + 256 / panel.task.depth)) sums_.NarrowPairs(panel, candidates_);
    if (candidates_.count == 0) return false;
    if (IsCrowded(10)) {
      if (job_.table != nullptr) job_.table->CheckColumns(job_.task, panel.first, panel.count);
      OfferProduct(lines_.AsTask(panel), {0, part_.first_row, part_.end_row, 0, panel.count},
                   {thresholds_, panel.first});
      return true;
    }
    lines_.Load(panel, candidates_.used());
    PairProducts::Offer(panel, lines_, candidates_, thresholds_);
    return false;
  }

  bool FinishDistances(const Panel& panel, bool is_summed) {
    const ProductTask& task = panel.task;
    const bool is_crowded = IsCrowded(3);
    if (task.depth < kLeastScreenedDepth) {
      const ShortDistances distances(panel);
      for (int64_t i = 0; i < candidates_.count; ++i) {
        const int64_t row = candidates_.rows[i];
        distances.Offer(row, job_.scoring.queries + row * task.depth, task.depth, thresholds_);
      }
      return 2 * candidates_.count > rows();
    }
    if (!is_summed && is_crowded) sums_.NarrowRows(panel, candidates_);
    if (!is_summed && !is_crowded) sums_.NarrowPairs(panel, candidates_);
    if (candidates_.count == 0) return is_crowded;
    const auto with_items = [&](const auto& query_of) HWY_ATTR {
      if (task.right_format == FloatFormat::kFloat64) {
        const auto item_of = [&](int i) {
          return reinterpret_cast<const double*>(task.ColumnAt(panel.first + i));
        };
        return OfferDistances(panel, candidates_, query_of, item_of, thresholds_);
      }
      lines_.Load(panel, candidates_.used());
      OfferDistances(panel, candidates_, query_of, [&](int i) { return lines_[i]; }, thresholds_);
    };
    if (job_.scoring.queries != nullptr) {
      with_items([&](int64_t row) { return job_.scoring.queries + row * task.depth; });
    } else {
      with_items([&](int64_t row) { return task.RowAt(row); });
    }
    return is_crowded;
  }

  const SearchJob& job_;
  const ProductPart& part_;
  Thresholds& thresholds_;
  PanelLines lines_;
  LengthScreen lengths_;
  ByteScreen bytes_;
  SumScreen sums_;
  Repeats repeats_;
  Candidates candidates_;
  int64_t failures_ = 0;
  int64_t pause_ = 0;
  hwy::AlignedFreeUniquePtr<float[]> strip_;
  hwy::AlignedFreeUniquePtr<int32_t[]> words_;
};

HWY_NOINLINE void OfferShortDistances(const SearchJob& job, const ProductPart& part,
                                      Thresholds& thresholds) {
  const int64_t depth = job.task.depth;
  for (int64_t first = part.first_column; first < part.end_column; first += kPanel) {
    const Panel panel = Panel::At(job.task, first, part.end_column);
    const ShortDistances distances(panel);
    for (int64_t row = part.first_row; row < part.end_row; ++row)
      distances.Offer(row, job.scoring.queries + row * depth, depth, thresholds);
  }
}

void OfferEveryScore(const SearchJob& job, const ProductPart& part, Thresholds& thresholds) {
  if (job.scoring.is_distance()) return OfferShortDistances(job, part, thresholds);
  if (job.scoring.metric == Metric::kCosine && job.task.depth < kLeastScreenedDepth)
    return OfferShortCosines(job.task, part, thresholds);
  if (job.scoring.metric == Metric::kDot && job.mirror == nullptr)
    return OfferProduct(job.task, part, {thresholds, 0});
  PanelLines lines(job.scoring.metric);
  for (int64_t first = part.first_column; first < part.end_column; first += kPanel) {
    const Panel panel = Panel::At(job.task, first, part.end_column);
    lines.StartPanel();
    thresholds.StartPanel(first, panel.count);
    OfferProduct(lines.AsTask(panel), {0, part.first_row, part.end_row, 0, panel.count},
                 {thresholds, first});
  }
}

}  // namespace

void SearchPart(const SearchJob& job, const ProductPart& part) {
  ItemIds ids = job.ids;
  ids.listed = job.task.listed;
  Thresholds thresholds(job.sink, part, ids, job.rows, job.rounding != nullptr, job.mirror);
  if (job.rows == nullptr) return OfferEveryScore(job, part, thresholds);
  Searcher searcher(job, part, thresholds);
  if (job.rounding == nullptr) return searcher.BySums();
  if constexpr (kHasByteProducts) {
    if (job.table != nullptr) return searcher.ForRoundedTable();
    searcher.ForManyRows();
  }
}

void RoundPanels(const ProductTask& sorted, const float* lengths, int64_t begin, int64_t end,
                 const RoundedTable& table) {
  if (!kHasByteProducts) return;
  const Metric metric = table.rounding().metric;
  const float sign = metric == Metric::kL2 ? -1 : 1;
  const auto strip = NewStrip(sorted.depth);
  PanelLines lines(metric);
  for (int64_t number = begin; number < end; ++number) {
    const Panel panel = Panel::At(sorted, number * kPanel, sorted.columns);
    lines.StartPanel();
    RoundPanel(panel, lines, table.rounding(), sign, strip.get(), table.words(number));
    Extent extent;
    for (int64_t i = panel.first; i < panel.first + panel.count; ++i)
      extent.Cover({lengths[sorted.PlaceOf(i)], BiasBound(sorted, i, sign)});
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
