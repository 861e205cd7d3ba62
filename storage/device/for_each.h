// Most kernels are a functor that handles one index. The same functor runs on every device:
//
//   struct Square { float* x; MXPOOL_HOST_DEVICE void operator()(int64_t i) const {...} };
//   ForEach(stream, count, Square{x});
//
// and one line in a .cu file compiles it for the GPU:
//
//   template void ForEachOnGpu(Stream&, int64_t, const Square&);
#pragma once

#include <cstdint>

#include "storage/base/api.h"
#include "storage/device/host/threads.h"
#include "storage/device/stream.h"

namespace mxpool {

// Defined in cuda/launch.cuh.
template <typename Body>
void ForEachOnGpu(Stream& stream, int64_t count, const Body& body);

// Sets to 1 a flag that other threads may set too. In PTX a volatile store is a relaxed atomic.
template <typename T>
MXPOOL_HOST_DEVICE void RaiseFlag(T* flag) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile T*>(flag) = 1;
#else
  __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
#endif
}

// Enough simple steps to be worth handing to another thread.
constexpr int64_t kForEachGrain = 16384;

// `steps` is roughly how many simple steps one index takes.
template <typename Body>
void ForEachOnCpu(int64_t count, const Body& body, int64_t steps = 1) {
  ParallelFor(count, kForEachGrain / steps + 1, [&body](int64_t begin, int64_t end) {
    const Body local = body;  // its fields can then stay in registers across stores
    for (int64_t i = begin; i < end; ++i) local(i);
  });
}

template <typename Body>
void ForEach(Stream& stream, int64_t count, const Body& body, int64_t steps = 1) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return ForEachOnGpu(stream, count, body);
  }
  ForEachOnCpu(count, body, steps);
}

}  // namespace mxpool
