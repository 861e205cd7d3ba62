// Where a search on the host sends the scores that clear their rows' thresholds. Each row has a
// bar, an entry that a score must beat. Top-k raises it as it goes, and `within` leaves it alone.
#pragma once

#include <atomic>

#include "ops/families/topk/selector.h"

namespace mxpool {

// The ids that a table's columns have in the results.
struct ItemIds {
  static constexpr int64_t kRising = -1;

  int64_t first = 0;
  const int64_t* rising = nullptr;  // each place's id; if null, ids count up from `first`
  // For each place, the version of the index that dropped it. Searches of that version or a later
  // one skip the column.
  const std::atomic<int64_t>* dropped_at = nullptr;
  int64_t version = 0;
  const int64_t* listed = nullptr;  // as in ProductTask
  // Where columns do not come in the order of their ids: the lowest id that is still to come.
  int64_t lowest_to_come = kRising;

  ItemIds From(int64_t place) const {
    return {first + place, rising != nullptr ? rising + place : nullptr,
            dropped_at != nullptr ? dropped_at + place : nullptr, version};
  }

  int64_t PlaceOf(int64_t column) const { return listed != nullptr ? listed[column] : column; }
  int64_t Of(int64_t column) const {
    return rising != nullptr ? rising[PlaceOf(column)] : first + PlaceOf(column);
  }
  bool Counts(int64_t column) const {
    return dropped_at == nullptr ||
           dropped_at[PlaceOf(column)].load(std::memory_order_relaxed) > version;
  }
};

// Threads share a sink. The order is total, so the outcome does not depend on which comes first.
class ScoreSink {
 public:
  struct Outcome {
    double threshold;  // for later columns
    uint64_t won;      // which of the scores beat the bar
  };

  static Scratch Needs(int64_t rows);
  virtual ~ScoreSink() = default;

  Order order() const { return order_; }
  // 0 if the bars are fixed.
  int64_t k() const { return k_; }
  // A threshold that is valid whatever a column's id. It may lag behind the bar.
  double threshold(int64_t row) const { return thresholds_[row].load(std::memory_order_relaxed); }

  // Offers the values whose bits are set in `chosen`. T is the goal's dtype, float or double.
  template <typename T>
  Outcome OfferSome(int64_t row, const ItemIds& ids, int64_t column, const T* values,
                    uint64_t chosen);

 protected:
  ScoreSink(const SelectGoal& goal, Workspace& workspace);

  // Makes this copy of a sink count its rows from `first`.
  void SkipRows(int64_t first);
  void NoteBar(int64_t row, const Entry& bar);
  bool Excludes(int64_t row, const Entry& entry) const {
    return exclusions_.Has(row, entry.index());
  }

 private:
  // Keeps those entries that beat the row's bar and are not excluded. Returns the bar afterwards.
  virtual Entry Accept(int64_t row, const Entry* entries, int count) = 0;

  Order order_;
  int64_t k_;
  bool is_float_;
  Exclusions exclusions_;
  std::atomic<double>* thresholds_;
};

}  // namespace mxpool
