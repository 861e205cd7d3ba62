#pragma once

#include "ops/topk/order.h"

namespace mxpool {

// Which of the scores that equal an item's count as ahead of it.
enum class Ties { kIndex, kOptimistic, kPessimistic };

constexpr int64_t kRankBlock = 256;

// For each block of each row of `scores`: how many come before the row's item.
template <typename T>
struct CountAhead {
  const T* scores;
  int64_t first_column;
  int64_t columns;
  const int64_t* items;
  const T* item_scores;
  Exclusions exclusions;
  int64_t* counts;
  Ties ties;

  // Among the first `tied` of `values`, equal ones count too.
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

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t blocks = CeilDiv(columns, kRankBlock);
    const int64_t row = i / blocks;
    const int64_t offset = i % blocks * kRankBlock;
    const T* values = scores + row * columns + offset;
    const int count =
        static_cast<int>(columns - offset < kRankBlock ? columns - offset : kRankBlock);
    const int64_t first = first_column + offset;
    const int64_t item = items[row] - first;
    const T own = item_scores[row];
    int tied = ties == Ties::kPessimistic ? count : 0;
    if (ties == Ties::kIndex && item > 0) tied = item < count ? static_cast<int>(item) : count;

    int ahead = Count(values, count, tied, own);
    if (item >= 0 && item < tied) --ahead;  // it met itself
    if (exclusions.indptr != nullptr) {
      const int64_t end = exclusions.indptr[row + 1];
      for (int64_t at = LowerBound(exclusions.indices, exclusions.indptr[row], end, first);
           at < end && exclusions.indices[at] < first + count; ++at) {
        const int64_t column = exclusions.indices[at] - first;
        if (column != item) ahead -= Count(values + column, 1, column < tied ? 1 : 0, own);
      }
    }
    counts[i] = ahead;
  }
};

struct AddCounts {
  const int64_t* counts;
  int64_t blocks;
  int64_t* ranks;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    int64_t sum = ranks[row];
    for (int64_t block = 0; block < blocks; ++block) sum += counts[row * blocks + block];
    ranks[row] = sum;
  }
};

}  // namespace mxpool
