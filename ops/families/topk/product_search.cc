#include "ops/families/topk/product_search.h"

#include "ops/engine/plan/interrupt.h"

namespace mxpool {
namespace {

// Parts of a product start at multiples of this, which every panel's width divides.
constexpr int64_t kColumnsInGranule = 256;

// Distances in doubles are dear enough for the 8-bit screen to pay on short vectors too.
bool Rounds(const SelectGoal& goal, Metric metric) {
  const bool is_short_distance =
      metric == Metric::kL2 && goal.depth >= 4 && goal.depth < kLeastScreenedDepth;
  return goal.rows >= ProductSearch::kFewestRoundedRows &&
         ProductSearch::Screens(goal.length, is_short_distance ? kLeastScreenedDepth : goal.depth);
}

// A long distance has no exact kernel as quick as the product's, so it is screened in any table.
bool MeasuresRows(const SelectGoal& goal, Metric metric) {
  if (metric != Metric::kL2) return ProductSearch::Screens(goal.length, goal.depth);
  return goal.depth >= kLeastScreenedDepth || Rounds(goal, metric);
}

// Adding up each pair's lanes is dear, so a product of short vectors is better packed.
bool SumsPay(const ProductTask& task, Metric metric) {
  if (metric == Metric::kL2) return task.depth >= kLeastScreenedDepth;
  return task.rows < ProductSearch::kFewestRoundedRows && task.right_depth_stride == 1 &&
         (metric == Metric::kCosine || task.depth >= 8 * task.rows);
}

// Threads that share rows pass each row's entries back and forth between their caches. Threads with
// rows of their own each read the whole table. This says whether that costs less.
bool SplitsRows(const SelectGoal& goal, int64_t k) {
  constexpr double kValuesForOneEntry = 300;
  const auto entries = static_cast<double>(goal.rows * (2 * k + 30));
  const auto values = static_cast<double>(goal.length) * static_cast<double>(goal.depth);
  return entries * kValuesForOneEntry > values * (NumThreads() - 1) &&
         values * static_cast<double>(goal.rows) >= 1 << 18;
}

}  // namespace

bool ProductSearch::Screens(int64_t columns, int64_t depth) {
  return columns >= 1024 && depth >= kLeastScreenedDepth && depth <= kMostScreenedDepth;
}

Scratch ProductSearch::Needs(const SelectGoal& goal, Metric metric) {
  if (!MeasuresRows(goal, metric)) return {};
  return ScreenRows::Needs(goal.rows, goal.depth) + Scratch::Local(goal.depth * sizeof(float));
}

ProductSearch::ProductSearch(const SelectGoal& goal, ScoreSink& sink, Workspace& workspace,
                             const Scoring& scoring)
    : num_rows_(goal.rows),
      sink_(sink),
      scoring_(scoring),
      splits_rows_(SplitsRows(goal, sink.k())) {
  if (!MeasuresRows(goal, scoring.metric)) return;
  rows_.emplace(goal.rows, goal.depth, goal.order.ascending, scoring, workspace);
  centre_ = workspace.Take<float>(4 * ByteLayout::Quads(goal.depth));
  rounds_ = Rounds(goal, scoring.metric);
  // The thresholds must be known from the start, and the search long enough to repay the trial.
  tries_prefix_ = sink.k() == 0 && goal.depth >= 48 && goal.length >= (1 << 19) / goal.rows;
}

void ProductSearch::Offer(const ProductTask& task, const ItemIds& ids, const RoundedTable* ahead,
                          const Mirror* mirror) {
  if (task.columns == 0) return;
  SearchJob job{sink_, scoring_, task, ids, mirror};
  if (rows_) {
    if (!std::exchange(is_measured_, true)) rows_->Measure(task);
    const ByteLayout layout = ByteLayoutOfCpu();
    if (ahead != nullptr && ahead->rounding().layout == layout)
      return OfferRounded(task, ids, *ahead);
    const bool has_lines = task.right_depth_stride == 1;
    if (rounds_ && layout.panel_width > 0 && (rounding_ || task.columns >= kColumnsInGranule / 2)) {
      if (!rounding_) {
        const auto threshold_of = [&](int64_t row) { return sink_.threshold(row); };
        const int64_t prefix = tries_prefix_ ? rows_->PrefixFor(task, threshold_of) : 0;
        rounding_ = Rounding::Choose(task, scoring_.metric, layout, prefix, centre_);
        rows_->Round(task, *rounding_);
      }
      job.rows = &*rows_;
      job.rounding = &*rounding_;
      job.by_length = has_lines && scoring_.metric == Metric::kDot ? &by_length_ : nullptr;
    } else if (SumsPay(task, scoring_.metric)) {
      job.rows = &*rows_;
    }
  }
  if (ahead != nullptr) ahead->CheckColumns(task, 0, task.columns);
  ForEachShare(task, [&](const ProductPart& part) { SearchPartOnCpu(job, part); });
}

template <typename Visit>
void ProductSearch::ForEachShare(const ProductTask& task, const Visit& visit) const {
  if (!splits_rows_) return ForEachPart(task, kColumnsInGranule, visit);
  const int64_t rows = CeilDiv<int64_t>(task.rows, NumThreads());
  ParallelFor(CeilDiv(task.rows, rows), 1, [&](int64_t begin, int64_t end) {
    visit(ProductPart{0, begin * rows, std::min(end * rows, task.rows), 0, task.columns});
  });
}

// Searches the table in rounds of doubling size, so that no thread starts on short items before the
// long ones have raised the thresholds.
void ProductSearch::OfferRounded(const ProductTask& task, const ItemIds& ids,
                                 const RoundedTable& table) {
  const int64_t width = table.rounding().layout.panel_width;
  const int64_t longest_round = RoundUp((int64_t{1} << 35) / task.rows / task.depth, width);
  const ProductTask sorted = task.Listed(table.order(), task.columns);
  const SearchJob job{sink_,   scoring_,          sorted,  ids,   nullptr,
                      &*rows_, &table.rounding(), nullptr, &table};
  rounding_.reset();
  rows_->Round(task, table.rounding());
  for (int64_t first = 0; first < task.columns && MayReach(table.extent_from(first / width));) {
    CheckInterrupt();
    const int64_t count =
        std::min({std::max(first, 16 * kColumnsInGranule), longest_round, task.columns - first});
    ForEachShare(sorted.Columns(first, count), [&](ProductPart part) {
      part.first_column += first;
      part.end_column += first;
      SearchPartOnCpu(job, part);
    });
    first += count;
  }
}

bool ProductSearch::MayReach(const Extent& extent) const {
  for (int64_t row = 0; row < num_rows_; ++row) {
    if (rows_->MayReach(row, extent, rows_->FloorOf(sink_.threshold(row)))) return true;
  }
  return false;
}

}  // namespace mxpool
