#include <cfloat>
#include <cmath>

#include "ops/families/search/distances.h"
#include "ops/families/search/unit_rows.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

// A warp scales a row.
struct ScaleRows {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kRows = kThreads / kWarpLanes;

  UnitRowsTask task;

  __device__ __forceinline__ void operator()(int64_t block) const {
    const int64_t row = block * kRows + WarpIndex();
    if (row >= task.rows) return;
    const DistancesTask::Vectors matrix{task.dtype, task.values, task.rows};
    const int64_t end = (row + 1) * task.depth;
    const auto squares_times = [&](double factor) {
      double sum = 0;
      for (int64_t at = row * task.depth + LaneIndex(); at < end; at += kWarpLanes)
        sum += (matrix.High(at) * factor) * (matrix.High(at) * factor);
      return MergeLanes(sum, 1, kWarpLanes, [](double a, double b) { return a + b; });
    };
    double squares = squares_times(1);
    const double rescue = UnitRowsTask::Rescue(squares);
    if (rescue != 1) squares = squares_times(rescue);
    const double scale = 1 / std::sqrt(squares < DBL_MIN ? DBL_MIN : squares);
    for (int64_t at = row * task.depth + LaneIndex(); at < end; at += kWarpLanes)
      task.out[at] = static_cast<float>(matrix.High(at) * rescue * scale);
  }
};

// A block measures a square of pairs, whose vectors pass through shared memory a few steps at a
// time. The gaps are squared directly, so neither ties nor clusters change its time.
struct MeasureSquares {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kSteps = 16;
  static constexpr int kApart = kThreads / kSteps;  // between a thread's rows, and its columns
  static constexpr int kOwn = 4;
  static constexpr int kSide = kOwn * kApart;

  using Staged = double[kSide][kSteps + 1];  // the spare value avoids bank conflicts

  DistancesTask task;

  MXPOOL_HOST_DEVICE int64_t row_parts() const {
    return CeilDiv<int64_t>(task.queries.count, kSide);
  }

  __device__ __forceinline__ void Stage(const DistancesTask::Vectors& vectors, int64_t first,
                                        int64_t k, Staged& staged) const {
    const int step = ThreadIndex() % kSteps;
#pragma unroll
    for (int line = ThreadIndex() / kSteps, i = 0; i < kOwn; ++i, line += kApart) {
      const bool exists = first + line < vectors.count && k + step < task.depth;
      staged[line][step] = exists ? vectors.High((first + line) * task.depth + k + step) : 0;
    }
  }

  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ Staged queries;
    __shared__ Staged items;
    const Division part = Divide(block, row_parts());
    const int64_t first_row = part.remainder * kSide;
    const int64_t first_column = part.quotient * kSide;
    const int rows = AtMost(task.queries.count - first_row, kSide);
    const int row = ThreadIndex() / kApart;
    const int column = ThreadIndex() % kApart;
    double sums[kOwn][kOwn] = {};
    for (int64_t k = 0; k < task.depth; k += kSteps) {
      if (k > 0) __syncthreads();
      Stage(task.queries, first_row, k, queries);
      Stage(task.items, first_column, k, items);
      __syncthreads();
      const int steps = row < rows ? AtMost(task.depth - k, kSteps) : 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
#pragma unroll
        for (int i = 0; i < kOwn * kOwn; ++i) {
          const double gap =
              queries[row + i / kOwn * kApart][step] - items[column + i % kOwn * kApart][step];
          sums[i / kOwn][i % kOwn] += gap * gap;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kOwn * kOwn; ++i) {
      const int own_row = row + i / kOwn * kApart;
      const int64_t item = first_column + (column + i % kOwn * kApart);
      if (own_row >= rows || item >= task.items.count) continue;
      const double sum = sums[i / kOwn][i % kOwn];
      task.out[(first_row + own_row) * task.items.count + item] =
          task.bias != nullptr ? sum + task.bias[item] : sum;
    }
  }
};

}  // namespace

void UnitRowsOnGpu(Stream& stream, const UnitRowsTask& task) {
  LaunchBlocks(stream, CeilDiv<int64_t>(task.rows, ScaleRows::kRows), ScaleRows{task});
}

void DistancesOnGpu(Stream& stream, const DistancesTask& task) {
  if (task.queries.dtype == DType::kInt64 || task.items.dtype == DType::kInt64)
    return ForEachOnGpu(stream, task.queries.count * task.items.count, task);
  const MeasureSquares measure{task};
  LaunchBlocks(stream,
               measure.row_parts() * CeilDiv<int64_t>(task.items.count, MeasureSquares::kSide),
               measure);
}

}  // namespace mxpool
