#pragma once

#include <atomic>

#include "ops/families/topk/selector.h"

namespace mxpool {

// The ids that a table's columns have in the results.
struct ItemIds {
  static constexpr int64_t kRising = -1;

  int64_t first = 0;
  const int64_t* rising = nullptr;  // each place's id; if null, ids count up from `first`
  // For each place, the version of the index that replaced it. Searches of that version or a later
  // one skip the column.
  const std::atomic<int64_t>* replaced_at = nullptr;
  int64_t version = 0;
  const int64_t* listed = nullptr;  // as in ProductTask
  // Where columns do not come in the order of their ids: the lowest id that is still to come.
  int64_t lowest_to_come = kRising;

  int64_t PlaceOf(int64_t column) const { return listed != nullptr ? listed[column] : column; }
  int64_t Of(int64_t column) const {
    return rising != nullptr ? rising[PlaceOf(column)] : first + PlaceOf(column);
  }
  bool Counts(int64_t column) const {
    return replaced_at == nullptr ||
           replaced_at[PlaceOf(column)].load(std::memory_order_relaxed) > version;
  }
};

// The best entries of each row so far, on the host, with the worst of them on top. Threads share
// them: the order is total, so the outcome does not depend on which thread comes first.
class RowHeaps {
 public:
  static Scratch Needs(const SelectGoal& goal);
  RowHeaps(const SelectGoal& goal, Workspace& workspace);

  Order order() const { return goal_.order; }
  // A threshold that is valid whatever a column's id. It may lag behind the heap.
  float threshold(int64_t row) const { return thresholds_[row].load(std::memory_order_relaxed); }

  // Offers the floats whose bits are set in `chosen`. Returns the threshold for later columns.
  float OfferSome(int64_t row, const ItemIds& ids, int64_t column, const float* values,
                  uint64_t chosen);
  template <typename T>
  void OfferAll(int64_t row, int64_t column, const T* values, int64_t count);

  Entry* Sort();

 private:
  struct Row {
    void lock();
    void unlock() { locked.store(false, std::memory_order_release); }

    std::atomic<bool> locked{false};
    int64_t size = 0;
  };

  Entry Worst(int64_t row) const {
    return rows_[row].size < goal_.k ? Entry::Empty() : entries_[row * goal_.k];
  }
  void Insert(int64_t row, const Entry& entry);

  SelectGoal goal_;
  Entry* entries_;
  Row* rows_;
  std::atomic<float>* thresholds_;
};

}  // namespace mxpool
