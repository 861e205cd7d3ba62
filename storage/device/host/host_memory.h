// Linux grants any mapping, and kills the process later if the memory is not there. So whatever
// is about to use more of the machine's memory asks here first: the host's pool, an integrated
// GPU's pool, pinned memory, and arrays handed to the caller.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "storage/base/arithmetic.h"
#include "storage/device/device.h"

namespace mxpool {

constexpr size_t kHostHeadroom = 32 * kMiB;

// The machine's memory, less what the pool has been promised and has not touched yet.
MemoryInfo HostMemory();

// Whether the machine has room for `bytes` more. Small requests share one reading of its free
// memory.
bool AdmitHostBytes(size_t bytes);

// Plain memory outside any pool, in huge pages if it is large. std::free gives it back.
MXPOOL_API void* AllocatePlain(size_t bytes);

inline std::shared_ptr<std::byte> AllocateHostBytes(size_t bytes) {
  return {static_cast<std::byte*>(AllocatePlain(bytes)), std::free};
}

// Zeroes the memory without making untouched pages resident.
void ZeroAnonymousMemory(void* memory, size_t bytes);

// The resident bytes in a range of whole pages of any mapping, or 0 if the range is not mapped.
size_t ResidentBytesIn(uintptr_t begin, size_t bytes);

// Of the host's pool: the pages that are resident, and all that were ever given back.
size_t CountResidentBytes();
size_t BytesGivenBack();

// For large containers that are read at random, where each small page would cost a TLB miss.
template <typename T>
struct HugePageAllocator {
  using value_type = T;

  T* allocate(size_t count) { return static_cast<T*>(AllocatePlain(count * sizeof(T))); }
  void deallocate(T* items, size_t /*count*/) { std::free(items); }
  bool operator==(HugePageAllocator /*other*/) const { return true; }
  bool operator!=(HugePageAllocator /*other*/) const { return false; }
};

// Anonymous memory in the system's small pages. A huge page is used wherever all of it is backed.
class HostPages final : public PageSource {
 public:
  size_t page_size() const override;
  void* Reserve(size_t bytes) override;
  bool takes_process_addresses() const override { return true; }
  void Unreserve(void* base, size_t bytes) override;
  bool Back(void* pages, size_t bytes) override;
  void Unback(void* pages, size_t bytes) override;
  bool has_checker() const override;
  void MarkBlock(void* block, size_t bytes, bool live, Stream& stream) override;
};

}  // namespace mxpool
