#include <dmlc/logging.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>

#include "ops/embedding/ids_kernel.h"
#include "storage/device/cuda/cub_call.cuh"
#include "storage/pool/allocation.h"

namespace mxpool {
namespace {

struct ResolveEach {
  ResolveTask task;

  __device__ __forceinline__ void operator()(int64_t i) const {
    task.indices[i] = VisitDType(task.dtype, [&](auto zero) {
      return task.rule.Resolve(reinterpret_cast<const decltype(zero)*>(task.ids)[i]);
    });
  }
};

struct PositionIfBad {
  const int64_t* indices;  // null while the kernels are loaded

  __host__ __device__ int64_t operator()(int64_t i) const {
    return indices != nullptr && indices[i] == kBadId ? i : INT64_MAX;
  }
};

struct Lesser {
  __host__ __device__ int64_t operator()(int64_t a, int64_t b) const { return a < b ? a : b; }
};

auto SearchForBadId(Stream& stream, const int64_t* indices, int64_t count) {
  const auto positions = thrust::make_transform_iterator(thrust::counting_iterator<int64_t>(0),
                                                         PositionIfBad{indices});
  return CubCall(stream, "cub::DeviceReduce",
                 [=](void* scratch, size_t& bytes, int64_t* first, cudaStream_t native) {
                   return cub::DeviceReduce::Reduce(scratch, bytes, positions, first, count,
                                                    Lesser{}, count, native);
                 });
}

// CUB has one kernel for a few items, and two more for many.
const bool kSearchLoadsEarly = RegisterKernelLoader([](Stream& stream, void* scratch) {
  for (const int64_t count : {1, 1 << 16}) {
    auto search = SearchForBadId(stream, nullptr, count);
    CHECK_LE(search.scratch_bytes(), kLoaderScratchBytes);
    search.Run(scratch);
  }
});

}  // namespace

void ResolveIdsOnGpu(Stream& stream, const ResolveTask& task) {
  ForEachOnGpu(stream, task.count, ResolveEach{task});
}

int64_t FindBadIdOnGpu(Stream& stream, const int64_t* indices, int64_t count) {
  static constexpr NamedOwner kOwner("the scratch for checking ids");
  auto search = SearchForBadId(stream, indices, count);
  return search.Run(Allocate(stream.context(), search.scratch_bytes(), kOwner).get());
}

}  // namespace mxpool
