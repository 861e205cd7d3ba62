// libmxpool_tensorflow: loaded ahead of TensorFlow, it replaces the functions that allocate
// TensorFlow's host tensors.
//
// TensorFlow's operators turn a null result into ResourceExhaustedError. Its other code, such as
// conversions and copies of constants, would crash on null. So when the pool refuses, that code
// gets memory in a file, and the error is raised when the thread returns to Python.
#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <new>

#include "mxpool/c_api.h"

namespace {

// A hook that raises the error later, if this thread returns to Python.
std::atomic<void (*)()> raise_afterwards{nullptr};

bool CallerChecksForNull() {
  constexpr const char* kCheckers[] = {"15OpKernelContext", "18TfAllocatorAdapter",
                                       "4data9CopyBatch", "21EnsureOutputAllocated"};
  const auto is_checker = [&](void* frame) {
    Dl_info info{};
    return dladdr(frame, &info) != 0 && info.dli_sname != nullptr &&
           std::any_of(std::begin(kCheckers), std::end(kCheckers), [&](const char* name) {
             // Match only in the function's own mangled name, which ends at the first 'E', and not
             // in a parameter's type.
             const char* found = std::strstr(info.dli_sname, name);
             return found != nullptr && std::find(info.dli_sname, found, 'E') == found;
           });
  };
  void* frames[12];
  return std::any_of(frames, frames + backtrace(frames, std::size(frames)), is_checker);
}

mxpool_client* Client() {
  static mxpool_client* const client = mxpool_get_client("TensorFlow");
  return client;
}

void* AfterRefusal(size_t bytes) {
  if (CallerChecksForNull()) return nullptr;
  if (const auto hook = raise_afterwards.load()) hook();
  return mxpool_allocate_in_file(Client(), bytes);
}

}  // namespace

extern "C" MXPOOL_API void mxpool_tensorflow_raise_with(void (*hook)()) { raise_afterwards = hook; }

namespace tsl::port {

MXPOOL_API void* AlignedMalloc(size_t bytes, std::align_val_t alignment) {
  void* block = nullptr;
  if (static_cast<size_t>(alignment) > MXPOOL_ALIGNMENT)
    return posix_memalign(&block, static_cast<size_t>(alignment), bytes) == 0 ? block : nullptr;
  block = mxpool_allocate(Client(), MXPOOL_HOST, bytes, nullptr);
  return block != nullptr ? block : AfterRefusal(bytes);
}

// TensorFlow's own functions all end in malloc and free, so its callers may mix them.
MXPOOL_API void Free(void* block) {
  if (mxpool_free(nullptr, MXPOOL_HOST, block, nullptr) == 0) std::free(block);
}

MXPOOL_API void* AlignedNew(size_t bytes, std::align_val_t alignment) {
  return AlignedMalloc(bytes, alignment);
}

MXPOOL_API void AlignedFree(void* block) { Free(block); }

MXPOOL_API void AlignedSizedFree(void* block, size_t /*bytes*/, std::align_val_t /*alignment*/) {
  Free(block);
}

MXPOOL_API void AlignedDelete(void* block, size_t /*bytes*/, std::align_val_t /*alignment*/) {
  Free(block);
}

}  // namespace tsl::port
