// Shares a product out among the CPU's threads.
#pragma once

#include <algorithm>

#include "ops/families/linear/product_kernel.h"
#include "storage/base/arithmetic.h"
#include "storage/device/host/threads.h"

namespace mxpool {

// The columns of a panel on the target with the widest vectors. Every other panel divides it.
constexpr int64_t kWidestPanel = 64;

struct ProductPart {
  static constexpr int64_t kTileRows = 6;
  static constexpr int64_t kMostRows = 683 * kTileRows;

  int64_t batch;
  int64_t first_row, end_row;
  int64_t first_column, end_column;
};

// Parts start at multiples of `granule` columns. Rows are split only if the columns are too few to
// go round, because each part reads its columns of the right operand anew.
template <typename Visit>
void ForEachPart(const ProductTask& task, int64_t granule, const Visit& visit) {
  constexpr int64_t kWorkWorthAThread = 1 << 18;
  constexpr int64_t kFewestRows = 8 * ProductPart::kTileRows;
  constexpr int64_t kPackingInRows = 6;
  const int64_t strips = CeilDiv(task.columns, granule);
  const int64_t splits =
      CeilDiv<int64_t>(NumThreads() > 1 ? 4 * NumThreads() : 1, strips * task.batch);
  const int64_t rows = std::clamp(RoundUp(CeilDiv(task.rows, splits), ProductPart::kTileRows),
                                  kFewestRows, ProductPart::kMostRows);
  const int64_t groups = CeilDiv(task.rows, rows);
  const int64_t work = (std::min(rows, task.rows) + kPackingInRows) *
                       std::clamp<int64_t>(task.columns, 16, granule) * task.depth;
  ParallelFor(
      task.batch * groups * strips, kWorkWorthAThread / work + 1, [&](int64_t begin, int64_t end) {
        while (begin < end) {
          const int64_t group = begin / strips;
          const int64_t strip = begin % strips;
          const int64_t count = std::min(end - begin, strips - strip);
          const int64_t first_row = group % groups * rows;
          visit(ProductPart{group / groups, first_row, std::min(first_row + rows, task.rows),
                            strip * granule, std::min((strip + count) * granule, task.columns)});
          begin += count;
        }
      });
}

}  // namespace mxpool
