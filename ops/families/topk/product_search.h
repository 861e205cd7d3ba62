// Offers the scores of a product's operands to a sink, on the CPU, through whichever screens pay.
#pragma once

#include <atomic>
#include <optional>

#include "ops/families/linear/product_parts.h"
#include "ops/families/topk/rounded_table.h"
#include "ops/families/topk/score_sink.h"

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

// Where the queries are items too, each score also belongs to the row of its item.
struct Mirror {
  ScoreSink& sink;   // has a row for each item
  int64_t first_id;  // of the queries
};

// Every call to Offer must pass the same queries, because they are measured only once.
class ProductSearch {
 public:
  // With at least this many rows, the 8-bit screen saves more time than rounding the table takes.
  static constexpr int64_t kFewestRoundedRows = 16;

  static bool Screens(int64_t columns, int64_t depth);
  static Scratch Needs(const SelectGoal& goal, Metric metric = Metric::kDot);
  // Under Metric::kL2 the items must lie in lines, and below kLeastScreenedDepth `scoring` must
  // have the queries. Beyond kMostScreenedDepth, kL2 needs plain float32 and kCosine is not served.
  ProductSearch(const SelectGoal& goal, ScoreSink& sink, Workspace& workspace,
                const Scoring& scoring = {});

  // `ahead`, if given, holds screens that were computed in advance from the task's right operand.
  // A `mirror` goes with neither those, nor a bias, nor less than kLeastScreenedDepth.
  void Offer(const ProductTask& task, const ItemIds& ids, const RoundedTable* ahead = nullptr,
             const Mirror* mirror = nullptr);

 private:
  void OfferRounded(const ProductTask& task, const ItemIds& ids, const RoundedTable& table);
  template <typename Visit>
  void ForEachShare(const ProductTask& task, const Visit& visit) const;
  bool MayReach(const Extent& extent) const;

  int64_t num_rows_;
  ScoreSink& sink_;
  Scoring scoring_;
  bool splits_rows_;
  std::optional<ScreenRows> rows_;
  float* centre_ = nullptr;
  bool rounds_ = false;
  bool tries_prefix_ = false;
  bool is_measured_ = false;
  std::optional<Rounding> rounding_;  // set while the rows are rounded for `centre_`
  Backoff by_length_;
};

// The kernels, in product_search_cpu.cc.
struct SearchJob {
  ScoreSink& sink;
  const Scoring& scoring;
  const ProductTask& task;
  const ItemIds& ids;
  const Mirror* mirror = nullptr;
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
