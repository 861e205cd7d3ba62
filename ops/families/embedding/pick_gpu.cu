#include "ops/families/embedding/pick_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const PickFromRows&);

}  // namespace mxpool
