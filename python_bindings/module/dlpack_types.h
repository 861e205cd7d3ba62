#pragma once

#include <dlpack/dlpack.h>

#include "mxpool/context.h"
#include "storage/array/dtype.h"

// Debian 12 and Ubuntu 24.04 have DLPack 0.6, which lacks the capsule of version 1.
#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL
#define DLPACK_FLAG_BITMASK_IS_COPIED 2UL
struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace mxpool::python {

inline DLDataType ToDlpack(DType dtype) {
  return {static_cast<uint8_t>(RowOf(dtype).kind), static_cast<uint8_t>(SizeOf(dtype) * 8), 1};
}

inline DLDevice ToDlpack(Context context) {
  return context.is_gpu() ? DLDevice{kDLCUDA, context.id} : DLDevice{kDLCPU, 0};
}

}  // namespace mxpool::python
