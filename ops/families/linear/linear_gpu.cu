// Products whose results are stored.
#include "ops/families/linear/thin_product.cuh"
#include "ops/families/linear/tiled_product.cuh"

namespace mxpool {
namespace {

template <typename T>
struct Store {
  ProductOutput out;

  __device__ __forceinline__ T* At(int64_t row, int64_t column) const {
    return reinterpret_cast<T*>(out.values) + row * out.row_stride + column;
  }

  template <int kOwn>
  __device__ __forceinline__ void Take(int64_t row, int64_t column, T (&sums)[kOwn],
                                       int count) const {
    T* place = At(row, column);
    if (out.accumulates) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) sums[i] += Team::Place(i) < count ? place[Team::Place(i)] : 0;
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (Team::Place(i) < count) place[Team::Place(i)] = sums[i];
    }
  }
};

// Each warp takes 32 lines of the longer side, and kFew of the shorter, in one slice.
template <typename T, int kFew>
struct ThinProduct {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 2;

  ProductTask task;
  Store<T> store;

  MXPOOL_HOST_DEVICE bool few_rows() const { return task.rows <= task.columns; }
  MXPOOL_HOST_DEVICE int64_t few() const { return few_rows() ? task.rows : task.columns; }
  MXPOOL_HOST_DEVICE int64_t many() const { return few_rows() ? task.columns : task.rows; }
  MXPOOL_HOST_DEVICE int64_t few_parts() const { return CeilDiv<int64_t>(few(), kFew); }
  MXPOOL_HOST_DEVICE int64_t many_parts() const { return CeilDiv<int64_t>(many(), kWarpLanes); }
  MXPOOL_HOST_DEVICE int64_t warps() const {
    return task.batch * task.chains() * many_parts() * few_parts();
  }

  void Launch(Stream& stream) const {
    LaunchBlocks(stream, CeilDiv<int64_t>(warps(), kWarpsPerBlock), *this);
  }

  __device__ __forceinline__ void operator()(int64_t block) const {
    __shared__ WarpProduct<T, kFew> products[kWarpsPerBlock];
    const int64_t warp = block * kWarpsPerBlock + WarpIndex();
    if (warp >= warps()) return;
    const auto [rest, few_part] = Divide(warp, few_parts());
    const auto [slice, many_part] = Divide(rest, many_parts());
    const int64_t first_other = few_part * kFew;
    const int64_t first_line = many_part * kWarpLanes;
    const int64_t line = first_line + LaneIndex();
    const int others = AtMost(few() - first_other, kFew);
    const Operands<T> operands = Operands<T>::OfSlice(task, slice);

    T sums[kFew];
    products[WarpIndex()].Run(
        (few_rows() ? operands.right : operands.left).From(first_line, 0),
        AtMost(many() - first_line, kWarpLanes),
        (few_rows() ? operands.left : operands.right).From(first_other, 0), others, operands.depth,
        operands.bias != nullptr,
        [&](int i) { return operands.bias[few_rows() ? line : first_other + i]; }, sums);
    if (line >= many()) return;
    T* place = few_rows() ? store.At(slice * task.rows + first_other, line)
                          : store.At(slice * task.rows + line, first_other);
#pragma unroll
    for (int i = 0; i < kFew; ++i, place += few_rows() ? store.out.row_stride : 1) {
      if (i < others) *place = store.out.accumulates ? *place + sums[i] : sums[i];
    }
  }
};

template <typename T>
struct AddChains {
  const T* ends;
  int64_t chains;
  int64_t size;
  int64_t columns;
  Store<T> store;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, column] = Divide(i, columns);
    T* place = store.At(row, column);
    T sum = store.out.accumulates ? *place : -0.0F;
#pragma unroll 32
    for (int64_t chain = 0; chain < chains; ++chain) sum += ends[chain * size + i];
    *place = sum;
  }
};

template <typename T>
void MultiplySlices(Stream& stream, const ProductTask& task, const ProductOutput& out) {
  if (task.is_narrow) return MultiplyOnTensorCores(stream, task, out);
  const int64_t few = std::min(task.rows, task.columns);
  if (few == 1) return ThinProduct<T, 1>{task, {out}}.Launch(stream);
  if (few <= kMostThinLines) return ThinProduct<T, kThinLines>{task, {out}}.Launch(stream);
  if constexpr (std::is_same_v<T, float>) {
    if (task.columns > Team::kGroup / 2)
      return TiledProduct<T, 8, 8, Store<T>>{task, {out}}.Launch(stream);
  }
  TiledProduct<T, 8, 4, Store<T>>{task, {out}}.Launch(stream);
}

template <typename T>
void MultiplyChains(Stream& stream, const ProductTask& task, const ProductOutput& out,
                    std::byte* ends) {
  if (task.chains() == 1) return MultiplySlices<T>(stream, task, out);
  MultiplySlices<T>(stream, task, {ends, task.columns, false});
  const int64_t size = task.batch * task.rows * task.columns;
  ForEachOnGpu(stream, size,
               AddChains<T>{reinterpret_cast<T*>(ends), task.chains(), size, task.columns, {out}});
}

}  // namespace

void MultiplyOnGpu(Stream& stream, const ProductTask& task, const ProductOutput& out,
                   std::byte* ends) {
  (task.dtype == DType::kFloat32 ? MultiplyChains<float> : MultiplyChains<double>)(stream, task,
                                                                                   out, ends);
}

}  // namespace mxpool
