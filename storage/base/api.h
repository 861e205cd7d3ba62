#pragma once

#include "mxpool/export.h"

// Marks code that CPU and CUDA kernels share.
#ifdef __CUDACC__
#define MXPOOL_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define MXPOOL_HOST_DEVICE inline __attribute__((always_inline))
#endif

// Before a CPU loop whose values must stay in registers.
#define MXPOOL_UNROLL _Pragma("GCC unroll 8")

// Before a short loop over independent lanes. Unrolled first, it would not be vectorised.
#ifdef __CUDACC__
#define MXPOOL_ACROSS_LANES
#else
#define MXPOOL_ACROSS_LANES _Pragma("GCC unroll 1")
#endif

namespace mxpool {

// Calls to CUDA kernels sit under `if constexpr (kWithCuda)`, so a CPU-only build needs no stubs.
#ifdef MXPOOL_WITH_CUDA
constexpr bool kWithCuda = true;
#else
constexpr bool kWithCuda = false;
#endif

}  // namespace mxpool
