#include "ops/families/topk/row_heaps.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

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

constexpr int64_t kLargestHeap = 64;

int64_t CapacityOf(const SelectGoal& goal) {
  return goal.k <= kLargestHeap ? goal.k : std::clamp(goal.length, goal.k, goal.k + goal.k / 2);
}

// Puts the best k in order, at the front. A comparison sort mispredicts half of its branches, so a
// list that fits the cache is first spread over buckets of equal ranges of keys.
void SortBest(Entry* entries, int64_t count, int64_t k) {
  constexpr int64_t kMostSpread = 8192;
  constexpr int64_t kShortRun = 16;
  const auto beats = [](const Entry& a, const Entry& b) { return Wide(a) < Wide(b); };
  if (count <= kLargestHeap || count > kMostSpread) {
    if (count > k) std::nth_element(entries, entries + k, entries + count, beats);
    return std::sort(entries, entries + std::min(count, k), beats);
  }
  const std::vector<Entry> given(entries, entries + count);
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  for (const Entry& entry : given) {
    least = std::min(least, entry.key);
    most = std::max(most, entry.key);
  }
  const int shift = std::max(BitWidth(most - least) - BitWidth(count) - 1, 0);
  std::vector<uint16_t> ends(((most - least) >> shift) + 1);
  for (const Entry& entry : given) ++ends[(entry.key - least) >> shift];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), uint16_t{0});
  for (const Entry& entry : given) entries[ends[(entry.key - least) >> shift]++] = entry;
  int64_t begin = 0;
  for (auto end = ends.begin(); begin < std::min(count, k); begin = *end++) {
    if (*end - begin > kShortRun) std::sort(entries + begin, entries + *end, beats);
  }
  for (int64_t i = 1; i < begin; ++i) {
    for (int64_t j = i; j > 0 && beats(entries[j], entries[j - 1]); --j)
      std::swap(entries[j], entries[j - 1]);
  }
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
  return ScoreSink::Needs(goal.rows) +
         Scratch::Local(goal.rows * CapacityOf(goal) * sizeof(Entry)) +
         Scratch::Local(goal.rows * sizeof(Row));
}

RowHeaps::RowHeaps(const SelectGoal& goal, Workspace& workspace)
    : ScoreSink(goal, workspace),
      capacity_(CapacityOf(goal)),
      entries_(workspace.Take<Entry>(goal.rows * capacity_)),
      rows_(workspace.Take<Row>(goal.rows)) {
  for (int64_t row = 0; row < goal.rows; ++row) new (rows_ + row) Row;
}

RowHeaps RowHeaps::From(int64_t first) const {
  RowHeaps later = *this;
  later.SkipRows(first);
  later.entries_ += first * capacity_;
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
  Entry* list = entries_ + row * capacity_;
  if (own.size == capacity_) {
    ReplaceTop(list, k(), entry);
    own.bar = list[0];
    return;
  }
  list[own.size++] = entry;
  if (own.size == k()) {
    if (capacity_ == k()) std::make_heap(list, list + k());
    own.bar = *std::max_element(list, list + k());
  } else if (own.size == capacity_) {
    SortBest(list, capacity_, k());
    own.size = k();
    own.bar = list[k() - 1];
  }
}

Entry RowHeaps::Accept(int64_t row, const Entry* entries, int count) {
  const std::lock_guard lock(rows_[row]);
  for (int i = 0; i < count; ++i) Insert(row, entries[i]);
  return rows_[row].bar;
}

void RowHeaps::OfferAll(int64_t row, int64_t column, const int64_t* values, int64_t count) {
  const std::lock_guard lock(rows_[row]);
  for (int64_t i = 0; i < count; ++i) Insert(row, order().EntryOf(values[i], column + i));
}

Entry* RowHeaps::Sort(int64_t rows) {
  constexpr int64_t kStepsPerEntry = 16;
  ForEachOnCpu(
      rows,
      [this](int64_t row) {
        Entry* list = entries_ + row * capacity_;
        SortBest(list, rows_[row].size, k());
        std::fill(list + std::min(rows_[row].size, k()), list + k(), Entry::Empty());
      },
      k() * kStepsPerEntry);
  for (int64_t row = 1; capacity_ > k() && row < rows; ++row)
    std::copy(entries_ + row * capacity_, entries_ + row * capacity_ + k(), entries_ + row * k());
  return entries_;
}

}  // namespace mxpool
