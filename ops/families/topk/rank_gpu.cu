#include "ops/families/topk/rank_kernel.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

// Each warp counts within kRun consecutive columns of one row.
template <typename T>
struct CountByWarps {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kRun = 1024;
  static constexpr int kInFlight = 8;

  CountAhead<T> task;
  int64_t rows;
  int64_t* ranks;

  MXPOOL_HOST_DEVICE int64_t runs() const { return CeilDiv<int64_t>(task.columns, kRun); }

  __device__ __forceinline__ void operator()(int64_t block) const {
    const auto [row, run] = Divide(block * (kThreads / kWarpLanes) + WarpIndex(), runs());
    if (row >= rows) return;
    const auto part = task.Part(row, run * kRun, kRun);
    int ahead = 0;
    for (int first = LaneIndex(); first < part.count; first += kInFlight * kWarpLanes) {
      T values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        values[i] = first + i * kWarpLanes < part.count ? part.values[first + i * kWarpLanes] : T{};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int at = first + i * kWarpLanes;
        if (at < part.count) ahead += task.Count(&values[i], 1, at < part.tied ? 1 : 0, part.own);
      }
    }
    if (LaneIndex() == 0) ahead -= task.Miscounted(row, part);
    ahead = MergeLanes(ahead, 1, kWarpLanes, [](int a, int b) { return a + b; });
    if (LaneIndex() == 0 && ahead > 0)
      atomicAdd(reinterpret_cast<unsigned long long*>(ranks + row),
                static_cast<unsigned long long>(ahead));
  }
};

}  // namespace

template <typename T>
void AddToRanksOnGpu(Stream& stream, const CountAhead<T>& task, int64_t rows, int64_t* ranks) {
  const CountByWarps<T> body{task, rows, ranks};
  LaunchBlocks(stream, CeilDiv<int64_t>(rows * body.runs() * kWarpLanes, kBlockThreads), body);
}

template void AddToRanksOnGpu(Stream&, const CountAhead<float>&, int64_t, int64_t*);
template void AddToRanksOnGpu(Stream&, const CountAhead<double>&, int64_t, int64_t*);
template void AddToRanksOnGpu(Stream&, const CountAhead<int64_t>&, int64_t, int64_t*);

}  // namespace mxpool
