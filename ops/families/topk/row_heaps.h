#pragma once

#include "ops/families/topk/score_sink.h"

namespace mxpool {

// The best entries of each row so far. For a small k they are a heap, whose top is the bar. For a
// large one they are appended, and cut back to k whenever there are half as many again.
class RowHeaps final : public ScoreSink {
 public:
  static Scratch Needs(const SelectGoal& goal);
  RowHeaps(const SelectGoal& goal, Workspace& workspace);

  // The same heaps, counted from a later row.
  RowHeaps From(int64_t first) const;
  // Before any offer: turns away whatever does not beat `bar`, even if the row is not full.
  void StartAt(int64_t row, const Entry& bar);
  bool IsFull(int64_t row) const { return rows_[row].size >= k(); }

  // For integers, which have no thresholds.
  void OfferAll(int64_t row, int64_t column, const int64_t* values, int64_t count);

  // k entries for each of the first `rows` rows, best first. Nothing can be offered afterwards.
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

  int64_t capacity_;  // of a row
  Entry* entries_;
  Row* rows_;
};

}  // namespace mxpool
