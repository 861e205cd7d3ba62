#include "ops/families/reduce/segment_reduce_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const ReduceSegments<float>&);
template void ForEachOnGpu(Stream&, int64_t, const ReduceSegments<double>&);
template void ForEachOnGpu(Stream&, int64_t, const ReduceSegments<int64_t>&);

}  // namespace mxpool
