#include "ops/families/topk/product_search.h"

#include "ops/engine/plan/interrupt.h"

namespace mxpool {
namespace {

// Parts of a product start at multiples of this, which every panel's width divides.
constexpr int64_t kColumnsInGranule = 256;
// With at least this many rows, the 8-bit screen saves more time than rounding the table takes.
constexpr int64_t kFewestRoundedRows = 16;

}  // namespace

bool ProductSearch::Screens(int64_t columns, int64_t depth) {
  return columns >= 1024 && depth >= 16 && depth <= kMostScreenedDepth;
}

Scratch ProductSearch::Needs(const SelectGoal& goal) {
  if (!Screens(goal.length, goal.depth)) return {};
  return ScreenRows::Needs(goal.rows, goal.depth) + Scratch::Local(goal.depth * sizeof(float));
}

ProductSearch::ProductSearch(const SelectGoal& goal, RowHeaps& heaps, Workspace& workspace)
    : num_rows_(goal.rows), heaps_(heaps) {
  if (!Screens(goal.length, goal.depth)) return;
  rows_.emplace(goal.rows, goal.depth, goal.order.ascending, workspace);
  centre_ = workspace.Take<float>(4 * ByteLayout::Quads(goal.depth));
}

void ProductSearch::Offer(const ProductTask& task, const ItemIds& ids, const RoundedTable* ahead) {
  if (task.columns == 0) return;
  SearchJob job{heaps_, task, ids};
  if (rows_) {
    if (!std::exchange(is_measured_, true)) rows_->Measure(task);
    const ByteLayout layout = ByteLayoutOfCpu();
    if (ahead != nullptr && ahead->rounding().layout == layout)
      return OfferRounded(task, ids, *ahead);
    const bool has_lines = task.right_depth_stride == 1;
    if (task.rows <= kMostSummedRows && has_lines && task.depth >= 32) {
      job.rows = &*rows_;
    } else if (task.rows >= kFewestRoundedRows && layout.panel_width > 0 &&
               (rounding_ || task.columns >= kColumnsInGranule / 2)) {
      if (!rounding_) {
        rounding_ = Rounding::Choose(task, layout, centre_);
        rows_->Round(task, *rounding_);
      }
      job.rows = &*rows_;
      job.rounding = &*rounding_;
      job.by_length = has_lines ? &by_length_ : nullptr;
    }
  }
  ForEachPart(task, kColumnsInGranule,
              [&](const ProductPart& part) { SearchPartOnCpu(job, part); });
}

// Searches the table in rounds of doubling size, so that no thread starts on short items before the
// long ones have raised the thresholds.
void ProductSearch::OfferRounded(const ProductTask& task, const ItemIds& ids,
                                 const RoundedTable& table) {
  const int64_t width = table.rounding().layout.panel_width;
  const int64_t longest_round = RoundUp((int64_t{1} << 35) / task.rows / task.depth, width);
  const ProductTask sorted = task.Listed(table.order(), task.columns);
  const SearchJob job{heaps_, sorted, ids, &*rows_, &table.rounding(), nullptr, &table};
  rounding_.reset();
  rows_->Round(task, table.rounding());
  for (int64_t first = 0; first < task.columns && MayReach(table.extent_from(first / width));) {
    CheckInterrupt();
    const int64_t count =
        std::min({std::max(first, 16 * kColumnsInGranule), longest_round, task.columns - first});
    ForEachPart(sorted.Columns(first, count), kColumnsInGranule, [&](ProductPart part) {
      part.first_column += first;
      part.end_column += first;
      SearchPartOnCpu(job, part);
    });
    first += count;
  }
}

bool ProductSearch::MayReach(const Extent& extent) const {
  for (int64_t row = 0; row < num_rows_; ++row) {
    if (rows_->MayReach(row, extent, rows_->FloorOf(heaps_.threshold(row)))) return true;
  }
  return false;
}

}  // namespace mxpool
