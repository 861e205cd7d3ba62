// The threads that CPU kernels share. OpenMP is no option: it does not survive fork.
#pragma once

#include <cstdint>

#include "storage/base/api.h"

namespace mxpool {

constexpr int kMaxThreads = 1024;

// MXPOOL_NUM_THREADS, or else the processors that affinity and the cgroup's quota allow.
MXPOOL_API int NumThreads();
MXPOOL_API void SetNumThreads(int64_t count);

namespace detail {
using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);
MXPOOL_API void RunInParallel(int64_t count, int64_t grain, RangeFunction run, const void* body);
}  // namespace detail

// Calls body(begin, end) on ranges that cover [0, count) once. Only the last may be shorter than
// `grain`. If the body throws, the ranges not yet begun are dropped, and the caller gets the first
// exception once every thread has stopped.
template <typename Body>
void ParallelFor(int64_t count, int64_t grain, const Body& body) {
  if (count <= grain) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  const detail::RangeFunction run = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  detail::RunInParallel(count, grain, run, &body);
}

}  // namespace mxpool
