#include "ops/families/sparse/nonzero_rows.h"

#include <algorithm>

#include "ops/engine/plan/planner.h"
#include "ops/families/sparse/nonzero_rows_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr const char* kIndicesOrigin = "row_sparse_array's indices";

// A list whose room doubles, up to a known limit.
class FoundRows {
 public:
  explicit FoundRows(int64_t limit) : limit_(limit) {}

  bool EndsWith(int64_t row) const { return count_ > 0 && list_[count_ - 1] == row; }
  int64_t* Append(int64_t more) {
    count_ += more;
    if (count_ > list_.size())
      list_ = list_.Resized(std::min(std::max(count_, 2 * list_.size()), limit_), kIndicesOrigin);
    return list_.begin() + count_ - more;
  }
  IndexList Finish() const {
    return count_ == list_.size() ? list_ : list_.Resized(count_, kIndicesOrigin);
  }

 private:
  int64_t limit_;
  int64_t count_ = 0;
  IndexList list_{0, kIndicesOrigin};
};

void SelectRowsOnCpu(const RowBlock& block, int64_t first, uint8_t* flags, FoundRows& found) {
  VisitDType(block.dtype, [&](auto zero) {
    const int64_t grain = CeilDiv(kForEachGrain, block.columns);
    ParallelFor(block.rows, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const auto* values = reinterpret_cast<const decltype(zero)*>(block.values);
        flags[row] = std::any_of(values + row * block.columns, values + (row + 1) * block.columns,
                                 [](auto value) { return Widen(value) != 0; });
      }
    });
  });
  int64_t* next = found.Append(std::count(flags, flags + block.rows, 1));
  for (int64_t row = 0; row < block.rows; ++row) {
    if (flags[row] != 0) *next++ = first + row;
  }
}

Scratch NeedsToSelect(Stream& stream, int64_t rows) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) {
      return Scratch::Local(rows) + Scratch::Local(rows * sizeof(int64_t)) +
             Scratch::Local(SelectRowsScratchOnGpu(stream, rows));
    }
  }
  return Scratch::Local(rows);
}

void SelectRows(const RowBlock& block, int64_t first, FoundRows& found, Workspace workspace) {
  auto* flags = workspace.Take<uint8_t>(block.rows);
  if constexpr (kWithCuda) {
    if (Stream& stream = workspace.stream(); stream.on_gpu()) {
      auto* on_gpu = workspace.Take<int64_t>(block.rows);
      std::byte* scratch = workspace.Take(SelectRowsScratchOnGpu(stream, block.rows));
      const int64_t count = SelectRowsOnGpu(stream, block, flags, on_gpu, scratch);
      int64_t* rows = found.Append(count);
      stream.Download(rows, on_gpu, count * sizeof(int64_t));
      for (int64_t i = 0; i < count; ++i) rows[i] += first;
      return;
    }
  }
  SelectRowsOnCpu(block, first, flags, found);
}

}  // namespace

IndexList FindNonzeroRows(const Expr& dense) {
  Stream& stream = ComputeStream(dense.context());
  const Plan plan(dense, Plan::kLargestTile, [&](const Region& tile, Survey& survey) {
    return survey.ToRead(dense, tile) + NeedsToSelect(stream, tile[0].count);
  });
  FoundRows rows(dense.shape()[0]);
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    const Axis& tile_rows = tile.region[0];
    if (rows.EndsWith(tile_rows.start)) return;  // more of a row that was already found
    const RowBlock block{Read(dense, tile.region, workspace), dense.dtype(), tile_rows.count,
                         tile.size / tile_rows.count};
    SelectRows(block, tile_rows.start, rows, workspace);
  });
  dense.CheckFiles();
  return rows.Finish();
}

}  // namespace mxpool
