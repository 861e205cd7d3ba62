#include "ops/families/foreign/fingerprint_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

template void ForEachOnGpu(Stream&, int64_t, const HashWords&);

}  // namespace mxpool
