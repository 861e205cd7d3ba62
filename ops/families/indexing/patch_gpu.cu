#include "ops/families/indexing/patch_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const PatchRow&);

}  // namespace mxpool
