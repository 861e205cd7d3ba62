// Offers a product's scores to the heaps, on the CPU, through whichever screens pay.
#pragma once

#include <atomic>
#include <optional>

#include "ops/families/linear/product_parts.h"
#include "ops/families/topk/rounded_table.h"
#include "ops/families/topk/row_heaps.h"

namespace mxpool {

// Skips a screen that has dismissed too little, for about twice as long after each failure. Threads
// share one Backoff without a lock, since a lost update only changes when the screen is next tried.
class Backoff {
 public:
  bool Tries() { return skips_left_.fetch_sub(1, std::memory_order_relaxed) <= 0; }

  void Note(bool paid) {
    constexpr int64_t kMostSkips = 63;
    const int64_t skips =
        paid ? 0 : std::min(2 * skips_.load(std::memory_order_relaxed) + 1, kMostSkips);
    skips_.store(skips, std::memory_order_relaxed);
    skips_left_.store(skips, std::memory_order_relaxed);
  }

 private:
  std::atomic<int64_t> skips_left_{0};
  std::atomic<int64_t> skips_{0};
};

// Every call to Offer must pass the same queries, because they are measured only once.
class ProductSearch {
 public:
  static bool Screens(int64_t columns, int64_t depth);
  static Scratch Needs(const SelectGoal& goal);
  ProductSearch(const SelectGoal& goal, RowHeaps& heaps, Workspace& workspace);

  // `ahead`, if given, holds screens that were computed in advance from the task's right operand.
  void Offer(const ProductTask& task, const ItemIds& ids, const RoundedTable* ahead = nullptr);

 private:
  void OfferRounded(const ProductTask& task, const ItemIds& ids, const RoundedTable& table);
  bool MayReach(const Extent& extent) const;

  int64_t num_rows_;
  RowHeaps& heaps_;
  std::optional<ScreenRows> rows_;
  float* centre_ = nullptr;
  bool is_measured_ = false;
  std::optional<Rounding> rounding_;  // set while the rows are rounded for `centre_`
  Backoff by_length_;
};

// The kernels, in product_search_cpu.cc.
struct SearchJob {
  RowHeaps& heaps;
  const ProductTask& task;
  const ItemIds& ids;
  const ScreenRows* rows = nullptr;     // if null, every score is computed
  const Rounding* rounding = nullptr;   // if null, only the sum screen runs
  Backoff* by_length = nullptr;         // null where columns are slow to measure
  const RoundedTable* table = nullptr;  // if set, the task lists its columns in this table's order
};

MXPOOL_API ByteLayout ByteLayoutOfCpu();
void SearchPartOnCpu(const SearchJob& job, const ProductPart& part);
void MeasureColumnsOnCpu(const ProductTask& task, int64_t begin, int64_t end, float* lengths);
void RoundPanelsOnCpu(const ProductTask& sorted, const float* lengths, int64_t begin, int64_t end,
                      const RoundedTable& table);

}  // namespace mxpool
