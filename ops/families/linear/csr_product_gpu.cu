#include "ops/families/linear/csr_product_kernel.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

// A row's entries must be added in order, but they can be fetched side by side. Each lane of a row
// fetches one entry and kWide columns, and the lanes then pass the entries round.
template <typename T, int kWide>
struct MultiplyCsrRows {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kLeastLanes = 8;

  struct alignas(sizeof(T) * kWide) Columns {
    T values[kWide];
  };

  CsrProductTask<T> task;
  int log_lanes;

  MXPOOL_HOST_DEVICE int64_t parts() const { return ((task.columns / kWide - 1) >> log_lanes) + 1; }

  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ int64_t offsets[kThreads];
    __shared__ T factors[kThreads];
    const int lanes = 1 << log_lanes;
    const int lane = ThreadIndex() & (lanes - 1);
    const int leader = ThreadIndex() - lane;
    const unsigned together = (~0U >> (kWarpLanes - lanes)) << leader % kWarpLanes;
    const auto [row, part] = Divide((block * kThreads + ThreadIndex()) >> log_lanes, parts());
    if (row >= task.rows.count) return;
    const int64_t column = (part * lanes + lane) * kWide;
    const T* right = task.right + (column < task.columns ? column : 0);

    Columns sums = {};
    const int64_t end = task.indptr[task.rows[row] + 1];
    for (int64_t first = task.indptr[task.rows[row]]; first < end; first += lanes) {
      const int count = AtMost(end - first, lanes);
      if (lane < count) {
        offsets[ThreadIndex()] = task.indices[first + lane] * task.right_row_stride;
        factors[ThreadIndex()] = task.values[first + lane];
      }
      __syncwarp(together);
      for (int batch = leader; batch < leader + count; batch += kLeastLanes) {
        Columns picked[kLeastLanes];
#pragma unroll
        for (int i = 0; i < kLeastLanes; ++i) {
          picked[i] = batch + i < leader + count
                          ? *reinterpret_cast<const Columns*>(right + offsets[batch + i])
                          : Columns{};
        }
#pragma unroll
        for (int i = 0; i < kLeastLanes; ++i) {
          if (batch + i >= leader + count) break;
#pragma unroll
          for (int j = 0; j < kWide; ++j)
            sums.values[j] += factors[batch + i] * picked[i].values[j];
        }
      }
      __syncwarp(together);
    }
    if (column < task.columns)
      *reinterpret_cast<Columns*>(task.out + row * task.columns + column) = sums;
  }

  static void Launch(Stream& stream, const CsrProductTask<T>& task) {
    const int64_t lanes = std::clamp<int64_t>(task.columns / kWide, kLeastLanes, kWarpLanes);
    const MultiplyCsrRows body{task, BitWidth(lanes - 1)};
    const int64_t threads = task.rows.count * body.parts() << body.log_lanes;
    LaunchBlocks(stream, CeilDiv<int64_t>(threads, kThreads), body);
  }
};

}  // namespace

template <typename T>
void MultiplyCsrOnGpu(Stream& stream, const CsrProductTask<T>& task) {
  constexpr int kWide = Vector<T>::kSize;
  const bool in_vectors = (AddressOf(task.right) | AddressOf(task.out)) % 16 == 0 &&
                          (task.columns | task.right_row_stride) % kWide == 0;
  (in_vectors ? MultiplyCsrRows<T, kWide>::Launch : MultiplyCsrRows<T, 1>::Launch)(stream, task);
}

template void MultiplyCsrOnGpu(Stream&, const CsrProductTask<float>&);
template void MultiplyCsrOnGpu(Stream&, const CsrProductTask<double>&);
template void ForEachOnGpu(Stream&, int64_t, const ListEntries&);
template void ForEachOnGpu(Stream&, int64_t, const AddEntries<float, 1>&);
template void ForEachOnGpu(Stream&, int64_t, const AddEntries<double, 1>&);
template void ForEachOnGpu(Stream&, int64_t, const AddInChains<float>&);
template void ForEachOnGpu(Stream&, int64_t, const AddInChains<double>&);
template void ForEachOnGpu(Stream&, int64_t, const EndChains<float>&);
template void ForEachOnGpu(Stream&, int64_t, const EndChains<double>&);
template void ForEachOnGpu(Stream&, int64_t, const AddCsrRows<float>&);
template void ForEachOnGpu(Stream&, int64_t, const AddCsrRows<double>&);

}  // namespace mxpool
