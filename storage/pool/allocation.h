#pragma once

#include <cstddef>
#include <memory>

#include "storage/pool/pool.h"

namespace mxpool {

struct ReturnToPool {
  Pool* pool = nullptr;
  void operator()(std::byte* block) const {
    pool->Free(block, pool->device().stream(kComputeStream));
  }
};

// A block of a context's pool, ordered on its compute stream.
using Allocation = std::unique_ptr<std::byte[], ReturnToPool>;

// cpu_pinned gives ordinary memory on a machine without a GPU, as in MXNet.
inline MemoryKind KindOf(Context context) {
  const bool pinned = context.type == DeviceType::kCpuPinned && NumGpus() > 0;
  return pinned ? MemoryKind::kPinned : MemoryKind::kOrdinary;
}

inline Allocation Allocate(Context context, size_t bytes, const BlockOwner& owner) {
  Pool& pool = Pool::Get(context);
  void* block = pool.Allocate(bytes, ComputeStream(context), &owner, KindOf(context));
  return {static_cast<std::byte*>(block), ReturnToPool{&pool}};
}

inline Allocation TryAllocate(Context context, size_t bytes, const BlockOwner& owner) {
  Pool& pool = Pool::Get(context);
  void* block = pool.TryAllocate(bytes, ComputeStream(context), &owner, KindOf(context));
  return {static_cast<std::byte*>(block), ReturnToPool{&pool}};
}

}  // namespace mxpool
