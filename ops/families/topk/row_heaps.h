#pragma once

#include "ops/families/topk/score_sink.h"

namespace mxpool {

// The best entries of each row so far, with the worst of them on top as the bar.
class RowHeaps final : public ScoreSink {
 public:
  static Scratch Needs(const SelectGoal& goal);
  RowHeaps(const SelectGoal& goal, Workspace& workspace);

  // The same heaps, counted from a later row.
  RowHeaps From(int64_t first) const;
  // Before any offer: turns away whatever does not beat `bar`, even if the row is not full.
  void StartAt(int64_t row, const Entry& bar);
  const Entry& bar(int64_t row) const { return rows_[row].bar; }
  bool IsFull(int64_t row) const { return rows_[row].size == k_; }

  template <typename T>
  void OfferAll(int64_t row, int64_t column, const T* values, int64_t count);

  // k entries for each of the first `rows` rows, best first.
  Entry* Sort(int64_t rows);

 private:
  struct Row {
    void lock();
    void unlock() { locked.store(false, std::memory_order_release); }

    std::atomic<bool> locked{false};
    int64_t size = 0;
    Entry bar = Entry::Empty();
  };

  Entry Accept(int64_t row, const Entry* entries, int count) override;
  void Insert(int64_t row, const Entry& entry);

  int64_t k_;
  Entry* entries_;
  Row* rows_;
};

}  // namespace mxpool
