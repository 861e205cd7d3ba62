#include "ops/topk/rank_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const CountAhead<float>&);
template void ForEachOnGpu(Stream&, int64_t, const CountAhead<double>&);
template void ForEachOnGpu(Stream&, int64_t, const CountAhead<int64_t>&);
template void ForEachOnGpu(Stream&, int64_t, const AddCounts&);

}  // namespace mxpool
