#include "ops/families/random/random_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const DrawNumbers&);

}  // namespace mxpool
