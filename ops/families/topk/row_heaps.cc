#include "ops/families/topk/row_heaps.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// An entry as one integer, so that comparing two takes no branch. In a heap, that branch would be
// mispredicted half of the time.
unsigned __int128 Wide(const Entry& entry) {
  return static_cast<unsigned __int128>(entry.key) << 64 | static_cast<uint64_t>(entry.tag);
}

void ReplaceTop(Entry* heap, int64_t size, const Entry& entry) {
  int64_t hole = 0;
  for (int64_t child = 1; child < size; hole = child, child = 2 * child + 1) {
    if (child + 1 < size) child += Wide(heap[child]) < Wide(heap[child + 1]) ? 1 : 0;
    if (Wide(heap[child]) < Wide(entry)) break;
    heap[hole] = heap[child];
  }
  heap[hole] = entry;
}

}  // namespace

void RowHeaps::Row::lock() {
  constexpr int kSpins = 4096;
  while (locked.exchange(true, std::memory_order_acquire)) {
    for (int spins = 0; locked.load(std::memory_order_relaxed); ++spins) {
      if (spins >= kSpins) std::this_thread::yield();
    }
  }
}

Scratch RowHeaps::Needs(const SelectGoal& goal) {
  return ScoreSink::Needs(goal.rows) + Scratch::Local(goal.rows * goal.k * sizeof(Entry)) +
         Scratch::Local(goal.rows * sizeof(Row));
}

RowHeaps::RowHeaps(const SelectGoal& goal, Workspace& workspace)
    : ScoreSink(goal, workspace),
      k_(goal.k),
      entries_(workspace.Take<Entry>(goal.rows * goal.k)),
      rows_(workspace.Take<Row>(goal.rows)) {
  for (int64_t row = 0; row < goal.rows; ++row) new (rows_ + row) Row;
}

RowHeaps RowHeaps::From(int64_t first) const {
  RowHeaps later = *this;
  later.SkipRows(first);
  later.entries_ += first * k_;
  later.rows_ += first;
  return later;
}

void RowHeaps::StartAt(int64_t row, const Entry& bar) {
  rows_[row].bar = bar;
  NoteBar(row, bar);
}

void RowHeaps::Insert(int64_t row, const Entry& entry) {
  Row& own = rows_[row];
  if (!(entry < own.bar) || Excludes(row, entry)) return;
  Entry* heap = entries_ + row * k_;
  if (own.size == k_) {
    ReplaceTop(heap, k_, entry);
  } else {
    heap[own.size++] = entry;
    if (own.size < k_) return;
    std::make_heap(heap, heap + k_);
  }
  own.bar = heap[0];
}

Entry RowHeaps::Accept(int64_t row, const Entry* entries, int count) {
  const std::lock_guard lock(rows_[row]);
  for (int i = 0; i < count; ++i) Insert(row, entries[i]);
  return rows_[row].bar;
}

template <typename T>
void RowHeaps::OfferAll(int64_t row, int64_t column, const T* values, int64_t count) {
  const std::lock_guard lock(rows_[row]);
  for (int64_t i = 0; i < count; ++i) Insert(row, order().EntryOf(values[i], column + i));
}

template void RowHeaps::OfferAll(int64_t, int64_t, const double*, int64_t);
template void RowHeaps::OfferAll(int64_t, int64_t, const int64_t*, int64_t);

Entry* RowHeaps::Sort(int64_t rows) {
  constexpr int64_t kStepsPerEntry = 16;
  ForEachOnCpu(
      rows,
      [this](int64_t row) {
        Entry* heap = entries_ + row * k_;
        std::sort(heap, heap + rows_[row].size);
        std::fill(heap + rows_[row].size, heap + k_, Entry::Empty());
      },
      k_ * kStepsPerEntry);
  return entries_;
}

}  // namespace mxpool
