#include "ops/families/topk/results_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const WriteBest&);
template void ForEachOnGpu(Stream&, int64_t, const ListValues&);
template void ForEachOnGpu(Stream&, int64_t, const LoosenBound&);
template void ForEachOnGpu(Stream&, int64_t, const FlagExcess&);
template void ForEachOnGpu(Stream&, int64_t, const ReorderByResults&);

}  // namespace mxpool
