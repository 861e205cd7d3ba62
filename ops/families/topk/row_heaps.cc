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
  return Scratch::Local(goal.rows * goal.k * sizeof(Entry)) +
         Scratch::Local(goal.rows * sizeof(Row)) + Scratch::Local(goal.rows * sizeof(float));
}

RowHeaps::RowHeaps(const SelectGoal& goal, Workspace& workspace)
    : goal_(goal),
      entries_(workspace.Take<Entry>(goal.rows * goal.k)),
      rows_(workspace.Take<Row>(goal.rows)),
      thresholds_(workspace.Take<std::atomic<float>>(goal.rows)) {
  for (int64_t row = 0; row < goal.rows; ++row) {
    new (rows_ + row) Row;
    new (thresholds_ + row) std::atomic<float>(NAN);
  }
}

void RowHeaps::Insert(int64_t row, const Entry& entry) {
  if (!(entry < Worst(row)) || goal_.exclusions.Has(row, entry.index())) return;
  Entry* heap = entries_ + row * goal_.k;
  int64_t& size = rows_[row].size;
  if (size == goal_.k) return ReplaceTop(heap, size, entry);
  heap[size++] = entry;
  if (size == goal_.k) std::make_heap(heap, heap + size);
}

float RowHeaps::OfferSome(int64_t row, const ItemIds& ids, int64_t column, const float* values,
                          uint64_t chosen) {
  const int64_t next = ids.lowest_to_come == ItemIds::kRising
                           ? ids.Of(column + BitWidth(chosen) - 1) + 1
                           : ids.lowest_to_come;
  const std::lock_guard lock(rows_[row]);
  for (; chosen != 0; chosen &= chosen - 1) {
    const int at = __builtin_ctzll(chosen);
    if (ids.Counts(column + at)) Insert(row, goal_.order.EntryOf(values[at], ids.Of(column + at)));
  }
  thresholds_[row].store(goal_.order.Threshold(Worst(row), 0), std::memory_order_relaxed);
  return goal_.order.Threshold(Worst(row), next);
}

template <typename T>
void RowHeaps::OfferAll(int64_t row, int64_t column, const T* values, int64_t count) {
  const std::lock_guard lock(rows_[row]);
  for (int64_t i = 0; i < count; ++i) Insert(row, goal_.order.EntryOf(values[i], column + i));
}

template void RowHeaps::OfferAll(int64_t, int64_t, const double*, int64_t);
template void RowHeaps::OfferAll(int64_t, int64_t, const int64_t*, int64_t);

Entry* RowHeaps::Sort() {
  constexpr int64_t kStepsPerEntry = 16;
  ForEachOnCpu(
      goal_.rows,
      [this](int64_t row) {
        Entry* heap = entries_ + row * goal_.k;
        std::sort(heap, heap + rows_[row].size);
        std::fill(heap + rows_[row].size, heap + goal_.k, Entry::Empty());
      },
      goal_.k * kStepsPerEntry);
  return entries_;
}

}  // namespace mxpool
