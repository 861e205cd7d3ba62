// Large requests of any library go to the pool, and small ones to the system's allocator.
#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "storage/base/caller.h"
#include "storage/device/host/process.h"
#include "storage/frameworks/malloc_blocks.h"
#include "storage/frameworks/spill_files.h"
#include "storage/preload/preload.h"

namespace mxpool::preload {
namespace {

// Small requests are measured instead: a thread checks on the job each time that it has asked for
// kBytesPerCheck. The C library makes the smallest ones under locks of its own, so they never do.
constexpr int64_t kBytesPerCheck = kMiB;
constexpr size_t kLeastChecked = 2 * kKiB;
// In an overdrawn job, a small request is refused each time that the process has grown by this.
constexpr size_t kGrowthPerRefusal = 2 * kMiB;

#define MXPOOL_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) thread_local
MXPOOL_THREAD_LOCAL int64_t bytes_until_check = 0;
MXPOOL_THREAD_LOCAL bool is_looking_up = false;
std::atomic<size_t> anonymous_when_overdrawn{0};
// Blocks that were freed inside the pools, linked through their first bytes.
std::atomic<void*> freed_inside{nullptr};

struct SystemAllocator {
  void* (*allocate)(size_t);
  void* (*allocate_zeroed)(size_t, size_t);
  int (*allocate_aligned)(void**, size_t, size_t);
  void* (*reallocate)(void*, size_t);
  size_t (*usable_size)(void*);
  void (*free)(void*);  // set last
} system_allocator;

template <typename Function>
void LookUp(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// An older dlsym allocates, and makes do with a refusal.
bool HasSystemAllocator() {
  if (__builtin_expect(system_allocator.free != nullptr, 1)) return true;
  if (std::exchange(is_looking_up, true)) return false;
  LookUp(system_allocator.allocate, "malloc");
  LookUp(system_allocator.allocate_zeroed, "calloc");
  LookUp(system_allocator.allocate_aligned, "posix_memalign");
  LookUp(system_allocator.reallocate, "realloc");
  LookUp(system_allocator.usable_size, "malloc_usable_size");
  LookUp(system_allocator.free, "free");
  return true;
}

bool HasGrownSinceOverdrawn() {
  const size_t now = ReadResidentMemory().anonymous;
  const size_t then = anonymous_when_overdrawn;
  if (then != 0 && now >= then && now < then + kGrowthPerRefusal) return false;
  anonymous_when_overdrawn = now;
  return then != 0 && now > then;
}

bool AskTheJob(size_t bytes) {
  if (!MayServe()) return false;
  const bool is_large = bytes > kLargeRequest;
  if (!is_large) bytes_until_check = kBytesPerCheck;
  const Caller caller = FindCaller();
  if (caller.is_import) return false;
  if (is_large) return true;
  if (caller.line != nullptr) job->NoteUsersCode();
  const bool can_spill = SpillFiles::Get().has_folder();
  if (!(can_spill ? job->IsFull() : job->IsOverdrawn())) {
    anonymous_when_overdrawn = 0;
    return false;
  }
  if (!can_spill) return HasGrownSinceOverdrawn();
  bytes_until_check = 0;
  return true;
}

__attribute__((noinline)) bool IsForThePoolAfterAll(size_t bytes) noexcept {
  const int error_number = errno;
  try {
    const bool is_ours = AskTheJob(bytes);
    errno = error_number;
    return is_ours;
  } catch (const std::exception&) {
    return false;
  }
}

inline bool IsForThePool(size_t bytes) {
  if (bytes <= kLargeRequest) {
    bytes_until_check -= static_cast<int64_t>(bytes);
    if (bytes_until_check >= 0 || bytes < kLeastChecked) return false;
  }
  return IsForThePoolAfterAll(bytes);
}

template <typename Allocate>
void* FromPool(size_t bytes, const Allocate& allocate) noexcept {
  const int error_number = errno;
  const InsidePools inside;
  try {
    for (void* block = freed_inside != nullptr ? freed_inside.exchange(nullptr) : nullptr;
         block != nullptr;)
      MallocBlocks::Free(std::exchange(block, *static_cast<void**>(block)));
    // The pool would find room for a small request, and so let the overdraft grow.
    if (bytes <= kLargeRequest && !SpillFiles::Get().has_folder()) Refuse(bytes, *client);
    void* memory = allocate();
    errno = error_number;
    return memory;
  } catch (const std::exception&) {
    bytes_until_check = kBytesPerCheck;
    errno = ENOMEM;
    return nullptr;
  }
}

bool IsPooled(const void* memory) {
  return MallocBlocks::MayOwn(memory) && client != nullptr && MallocBlocks::Owns(memory);
}

__attribute__((noinline)) void FreePooled(void* memory) {
  const int error_number = errno;
  if (InsidePools::Now()) {
    void*& next = *static_cast<void**>(memory);
    for (next = freed_inside; !freed_inside.compare_exchange_weak(next, memory);) {
    }
  } else {
    MallocBlocks::Free(memory);
  }
  errno = error_number;
}

void* Aligned(size_t alignment, size_t bytes) {
  if (alignment > size_t{1} << 62) return errno = EINVAL, nullptr;
  alignment = size_t{1} << BitWidth(std::max(alignment, sizeof(void*)) - 1);
  if (IsForThePool(bytes))
    return FromPool(bytes, [&] { return MallocBlocks::Allocate(*client, bytes, alignment); });
  void* memory = nullptr;
  if (const int error = HasSystemAllocator()
                            ? system_allocator.allocate_aligned(&memory, alignment, bytes)
                            : ENOMEM)
    errno = error;
  return memory;
}

void* Moved(void* memory, size_t held, void* fresh, size_t bytes) {
  if (fresh == nullptr) return nullptr;
  std::memcpy(fresh, memory, std::min(held, bytes));
  free(memory);
  return fresh;
}

}  // namespace
}  // namespace mxpool::preload

using namespace mxpool;
using namespace mxpool::preload;

MXPOOL_INTERPOSE void* malloc(size_t bytes) noexcept {
  if (IsForThePool(bytes))
    return FromPool(bytes, [&] { return MallocBlocks::Allocate(*client, bytes); });
  return HasSystemAllocator() ? system_allocator.allocate(bytes) : nullptr;
}

MXPOOL_INTERPOSE void* calloc(size_t count, size_t size) noexcept {
  if (size_t bytes = 0; !__builtin_mul_overflow(count, size, &bytes) && IsForThePool(bytes))
    return FromPool(bytes, [&] { return MallocBlocks::AllocateZeroed(*client, bytes); });
  return HasSystemAllocator() ? system_allocator.allocate_zeroed(count, size) : nullptr;
}

MXPOOL_INTERPOSE void free(void* memory) noexcept {
  if (memory == nullptr) return;
  if (IsPooled(memory)) return FreePooled(memory);
  if (HasSystemAllocator()) system_allocator.free(memory);
}

MXPOOL_INTERPOSE size_t malloc_usable_size(void* memory) noexcept {
  if (IsPooled(memory)) return MallocBlocks::UsableSize(memory);
  return HasSystemAllocator() ? system_allocator.usable_size(memory) : 0;
}

MXPOOL_INTERPOSE void* realloc(void* memory, size_t bytes) noexcept {
  if (memory == nullptr) return malloc(bytes);
  if (IsPooled(memory)) {
    if (bytes == 0) return free(memory), nullptr;
    if (InsidePools::Now()) return errno = ENOMEM, nullptr;
    if (bytes <= kLargeRequest)
      return Moved(memory, MallocBlocks::UsableSize(memory), malloc(bytes), bytes);
    return FromPool(bytes, [&] { return MallocBlocks::Reallocate(*client, memory, bytes); });
  }
  if (!HasSystemAllocator()) return nullptr;
  if (IsForThePool(bytes) && bytes > system_allocator.usable_size(memory)) {
    void* fresh = FromPool(bytes, [&] { return MallocBlocks::Allocate(*client, bytes); });
    return Moved(memory, system_allocator.usable_size(memory), fresh, bytes);
  }
  return system_allocator.reallocate(memory, bytes);
}

MXPOOL_INTERPOSE void* reallocarray(void* memory, size_t count, size_t size) noexcept {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) return errno = ENOMEM, nullptr;
  return realloc(memory, bytes);
}

MXPOOL_INTERPOSE int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  if (alignment < sizeof(void*) || (alignment & (alignment - 1)) != 0) return EINVAL;
  void* aligned = Aligned(alignment, bytes);
  if (aligned == nullptr && bytes > 0) return ENOMEM;
  *memory = aligned;
  return 0;
}

MXPOOL_INTERPOSE void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return Aligned(alignment, bytes);
}

MXPOOL_INTERPOSE void* memalign(size_t alignment, size_t bytes) noexcept {
  return Aligned(alignment, bytes);
}

MXPOOL_INTERPOSE void* valloc(size_t bytes) noexcept { return Aligned(getpagesize(), bytes); }

MXPOOL_INTERPOSE void* pvalloc(size_t bytes) noexcept {
  return valloc(RoundUp<size_t>(SaturatingAdd(bytes, 0), getpagesize()));
}
