#include "ops/families/embedding/ids_kernel.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/pool/allocation.h"

namespace mxpool {
namespace {

struct ResolveEach {
  ResolveTask task;
  unsigned long long* from_first_bad;  // how many ids the first bad one is from the end

  __device__ __forceinline__ void operator()(int64_t i) const {
    const int64_t index = VisitDType(task.dtype, [&](auto zero) {
      return task.rule.Resolve(reinterpret_cast<const decltype(zero)*>(task.ids)[i]);
    });
    if (task.indices != nullptr) task.indices[i] = index;
    if (index == kBadId) atomicMax(from_first_bad, static_cast<unsigned long long>(task.count - i));
  }
};

}  // namespace

void ConvertIdsOnGpu(Stream& stream, const ResolveTask& task) {
  ForEachOnGpu(stream, task.count, ResolveEach{task, nullptr});
}

int64_t CheckIdsOnGpu(Stream& stream, const ResolveTask& task) {
  static constexpr NamedOwner kOwner("the scratch for checking ids");
  int64_t from_first_bad = 0;
  const Allocation counter = Allocate(stream.context(), sizeof(from_first_bad), kOwner);
  ZeroOnGpu(stream, counter.get(), sizeof(from_first_bad));
  ForEachOnGpu(stream, task.count,
               ResolveEach{task, reinterpret_cast<unsigned long long*>(counter.get())});
  stream.Download(&from_first_bad, counter.get(), sizeof(from_first_bad));
  return task.count - from_first_bad;
}

}  // namespace mxpool
