// Finds the slot of a stored row in constant time. Its memory is proportional to the stored rows,
// not to the logical table. Rows that lie close together get a bitmap with running counts, which is
// small enough to stay in cache. Any others get a hash table.
#pragma once

#include <cstdint>

#include "ops/engine/region/region.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

struct RowIndexView {
  static constexpr int64_t kRowsPerWord = 32;

  const int64_t* rows;  // for a bitmap, strictly increasing
  int64_t num_rows;
  int64_t first_row;
  // A bitmap word: a bit for each of 32 rows, and above them the number of stored rows before.
  // A hash word: a slot plus one, or 0.
  uint64_t* words;
  int64_t num_words;
  int hash_shift;  // 0 for a bitmap

  MXPOOL_HOST_DEVICE uint64_t Home(int64_t row) const {
    constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
    const uint64_t mixed = static_cast<uint64_t>(row) * kMixer;
    return ((mixed ^ (mixed >> 32)) * kMixer) >> hash_shift;
  }

  MXPOOL_HOST_DEVICE int64_t FindInBitmap(int64_t row) const {
    const auto position = static_cast<uint64_t>(row - first_row);
    if (position >= static_cast<uint64_t>(num_words * kRowsPerWord)) return kAbsent;
    const uint64_t word = words[position / kRowsPerWord];
    const uint32_t up_to_row = static_cast<uint32_t>(word) << (31 - position % kRowsPerWord);
#ifdef __CUDA_ARCH__
    const int64_t count = __popc(up_to_row);
#else
    const int64_t count = __builtin_popcount(up_to_row);
#endif
    const int64_t all_if_absent = static_cast<int64_t>(up_to_row >> 31) - 1;
    return (static_cast<int64_t>(word >> 32) + count - 1) | all_if_absent;
  }

  MXPOOL_HOST_DEVICE int64_t FindInHashTable(int64_t row) const {
    for (uint64_t at = Home(row);; at = (at + 1) & (num_words - 1)) {
      const int64_t slot = static_cast<int64_t>(words[at]) - 1;
      if (slot == kAbsent || rows[slot] == row) return slot;
    }
  }

  MXPOOL_HOST_DEVICE int64_t Find(int64_t row) const {
    return hash_shift == 0 ? FindInBitmap(row) : FindInHashTable(row);
  }
};

// Runs for each word: fills in a bitmap, or clears a hash table.
struct InitRowIndex {
  RowIndexView index;

  MXPOOL_HOST_DEVICE void operator()(int64_t word) const {
    index.words[word] = index.hash_shift == 0 ? BitmapWord(word) : 0;
  }

  MXPOOL_HOST_DEVICE uint64_t BitmapWord(int64_t word) const {
    const int64_t first = index.first_row + word * RowIndexView::kRowsPerWord;
    int64_t slot = LowerBound(index.rows, int64_t{0}, index.num_rows, first);
    uint64_t result = static_cast<uint64_t>(slot) << 32;
    for (; slot < index.num_rows && index.rows[slot] - first < RowIndexView::kRowsPerWord; ++slot) {
      result |= uint64_t{1} << (index.rows[slot] - first);
    }
    return result;
  }
};

// Runs for each stored row from `first` on, and enters it in the hash table.
struct HashRow {
  RowIndexView index;
  int64_t first;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = first + i;
    uint64_t at = index.Home(index.rows[slot]);
    while (!Claim(index.words + at, slot + 1)) at = (at + 1) & (index.num_words - 1);
  }

  MXPOOL_HOST_DEVICE static bool Claim(uint64_t* word, uint64_t value) {
#ifdef __CUDA_ARCH__
    return atomicCAS(reinterpret_cast<unsigned long long*>(word), 0, value) == 0;
#else
    return __sync_bool_compare_and_swap(word, 0, value);
#endif
  }
};

// For each index of `wanted`.
struct FindSlots {
  RowIndexView index;
  Axis wanted;
  int64_t* slots;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const { slots[i] = index.Find(wanted[i]); }
};

// Replaces each slot that was found with its own place in the list.
struct NumberFound {
  int64_t* slots;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    if (slots[i] != kAbsent) slots[i] = i;
  }
};

void FindSlotsOnCpu(const FindSlots& task);

}  // namespace mxpool
