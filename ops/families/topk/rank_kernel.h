#pragma once

#include "mxpool/choices.h"
#include "ops/families/topk/order.h"
#include "storage/device/stream.h"

namespace mxpool {

constexpr int64_t kRankBlock = 256;

// For each block of each row of `scores`: how many come before the row's item.
template <typename T>
struct CountAhead {
  const T* scores;
  int64_t first_column;
  int64_t columns;
  const int64_t* items;  // a column, or the complement of the one before which the item would be
  const T* item_scores;
  Exclusions exclusions;
  int64_t* counts;
  Ties ties;

  // Counts the values that come before `own`. Among the first `tied` values, ties count too.
  MXPOOL_HOST_DEVICE static int Count(const T* values, int count, int tied, T own) {
    int ahead = 0;
    if (IsNan(own)) {
      for (int i = 0; i < count; ++i) ahead += i < tied || !IsNan(values[i]) ? 1 : 0;
      return ahead;
    }
    for (int i = 0; i < tied; ++i) ahead += values[i] >= own ? 1 : 0;
    for (int i = tied; i < count; ++i) ahead += values[i] > own ? 1 : 0;
    return ahead;
  }

  // Some neighbouring scores of a row.
  struct RowPart {
    const T* values;
    int count;
    int tied;
    int64_t first;
    int64_t item;  // counted from `first`, and negative if it is no column
    T own;
  };

  MXPOOL_HOST_DEVICE RowPart Part(int64_t row, int64_t offset, int64_t most) const {
    const int count = static_cast<int>(columns - offset < most ? columns - offset : most);
    const int64_t first = first_column + offset;
    const bool is_column = items[row] >= 0;
    const int64_t item = (is_column ? items[row] : ~items[row]) - first;
    int tied = ties == Ties::kPessimistic ? count : 0;
    if (ties == Ties::kIndex && item > 0) tied = item < count ? static_cast<int>(item) : count;
    return {scores + row * columns + offset, count,           tied, first,
            is_column ? item : -1,           item_scores[row]};
  }

  // How many of the scores that Count includes are excluded, or are the item's own.
  MXPOOL_HOST_DEVICE int Miscounted(int64_t row, const RowPart& part) const {
    int wrong = part.item >= 0 && part.item < part.tied ? 1 : 0;
    if (exclusions.indptr == nullptr) return wrong;
    const int64_t end = exclusions.End(row);
    for (int64_t at = LowerBound(exclusions.indices, exclusions.Begin(row), end, part.first);
         at < end && exclusions.indices[at] < part.first + part.count; ++at) {
      const int64_t column = exclusions.indices[at] - part.first;
      if (column != part.item)
        wrong += Count(part.values + column, 1, column < part.tied ? 1 : 0, part.own);
    }
    return wrong;
  }

  void operator()(int64_t i) const {
    const int64_t blocks = CeilDiv(columns, kRankBlock);
    const RowPart part = Part(i / blocks, i % blocks * kRankBlock, kRankBlock);
    counts[i] = Count(part.values, part.count, part.tied, part.own) - Miscounted(i / blocks, part);
  }
};

// Adds straight to `ranks`, so `task.counts` is not used.
template <typename T>
void AddToRanksOnGpu(Stream& stream, const CountAhead<T>& task, int64_t rows, int64_t* ranks);

struct AddCounts {
  const int64_t* counts;
  int64_t blocks;
  int64_t* ranks;

  void operator()(int64_t row) const {
    int64_t sum = ranks[row];
    for (int64_t block = 0; block < blocks; ++block) sum += counts[row * blocks + block];
    ranks[row] = sum;
  }
};

}  // namespace mxpool
