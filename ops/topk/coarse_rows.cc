#include "ops/topk/coarse_rows.h"

#include <algorithm>
#include <cmath>

#include "ops/linear/product_parts.h"

namespace mxpool {
namespace {

constexpr int64_t kTileRows = ProductPart::kTileRows;
constexpr int64_t kFewestColumns = 1024;

bool Pays(int64_t rows, int64_t depth) { return rows >= 4 * kTileRows && depth >= 16; }

int64_t PairsIn(int64_t depth) { return CeilDiv<int64_t>(depth, 2); }

}  // namespace

Scratch CoarseRowsMemory::Needs(int64_t rows, int64_t depth) {
  if (!Pays(rows, depth)) return {};
  return Scratch::Local(rows * PairsIn(depth) * sizeof(int32_t)) +
         Scratch::Local(rows * sizeof(float));
}

CoarseRowsMemory::CoarseRowsMemory(int64_t rows, int64_t depth, Workspace& workspace) {
  if (!Pays(rows, depth)) return;
  pairs_ = workspace.Take<int32_t>(rows * PairsIn(depth));
  scales_ = workspace.Take<float>(rows);
}

std::optional<CoarseRows> CoarseRowsMemory::Round(const ProductTask& task, bool ascending) {
  if (pairs_ == nullptr || task.columns < kFewestColumns) return std::nullopt;
  const auto depth = static_cast<float>(task.depth);
  const float range = std::floor(std::sqrt(0x1p30F / depth));
  const float sign = ascending ? -1 : 1;
  for (int64_t row = 0; row < RoundDown(task.rows, kTileRows); ++row) {
    const float* values = reinterpret_cast<const float*>(task.left) + row * task.left_row_stride;
    float largest = 0;
    for (int64_t k = 0; k < task.depth; ++k) {
      if (!(std::fabs(values[k]) <= CoarseRows::kLargest)) return std::nullopt;
      largest = std::max(largest, std::fabs(values[k]));
    }
    const float units = sign * range / std::max(largest, CoarseRows::kSmallest);
    scales_[row] = largest == 0 ? 0 : 1 / units;
    const auto rounded = [&](int64_t k) -> uint32_t {
      return k < task.depth ? static_cast<uint16_t>(std::lrint(values[k] * units)) : 0;
    };
    int32_t* pair = pairs_ + RoundDown(row, kTileRows) * PairsIn(task.depth) + row % kTileRows;
    for (int64_t k = 0; k < task.depth; k += 2, pair += kTileRows)
      *pair = static_cast<int32_t>(rounded(k) | rounded(k + 1) << 16);
  }
  return CoarseRows{pairs_, scales_, range, static_cast<int32_t>(1.25F * depth * range)};
}

}  // namespace mxpool
