#pragma once

#include "mxpool/export.h"

// Marks code that CPU and CUDA kernels share.
#ifdef __CUDACC__
#define MXPOOL_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define MXPOOL_HOST_DEVICE inline __attribute__((always_inline))
#endif

// Put before a CPU loop to unroll it, so that its values stay in registers.
#define MXPOOL_UNROLL _Pragma("GCC unroll 8")

// Put before a short loop over independent lanes. It prevents unrolling, which would keep the
// compiler from vectorising the loop.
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
