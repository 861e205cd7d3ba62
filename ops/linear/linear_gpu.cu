#include "ops/linear/csr_product_kernel.h"
#include "ops/linear/product_gpu.cuh"

namespace mxpool {
namespace {

template <typename T>
struct StoreSink {
  ProductOutput out;

  __device__ __forceinline__ T* BeginRow(int64_t row, int64_t /*column*/) const {
    return reinterpret_cast<T*>(out.values) + row * out.row_stride;
  }

  __device__ __forceinline__ void Take(T* values, int64_t /*row*/, int64_t column, T sum) const {
    values[column] = out.accumulates ? values[column] + sum : sum;
  }
};

}  // namespace

void MultiplyOnGpu(Stream& stream, const ProductTask& task, const ProductOutput& out) {
  if (task.dtype == DType::kFloat32)
    return LaunchProduct<float>(stream, task, StoreSink<float>{out});
  LaunchProduct<double>(stream, task, StoreSink<double>{out});
}

template void ForEachOnGpu(Stream&, int64_t, const ListEntries&);
template void ForEachOnGpu(Stream&, int64_t, const AddEntries<float, 1>&);
template void ForEachOnGpu(Stream&, int64_t, const AddEntries<double, 1>&);

}  // namespace mxpool
