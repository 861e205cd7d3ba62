#include "storage/base/stack.h"

#include <pthread.h>

#include "storage/base/arithmetic.h"
#include "storage/base/error.h"

namespace mxpool {
namespace {

// Enough for one level of recursion, for a product's panel or an elementwise kernel's registers,
// and to throw.
constexpr size_t kMargin = 88 * kKiB;

struct Stack {
  Stack() {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    pthread_attr_getstack(&attributes, &lowest, &bytes);
    pthread_attr_destroy(&attributes);
  }

  void* lowest = nullptr;
  size_t bytes = 0;
};

}  // namespace

void CheckStack() {
  thread_local const Stack stack;
  if (AddressOf(__builtin_frame_address(0)) - AddressOf(stack.lowest) < kMargin) {
    throw InvalidArgument(StrCat("this thread's stack of ", stack.bytes / kKiB,
                                 " KiB is too small to read so deep a lazy result; give it 1 MiB"));
  }
}

}  // namespace mxpool
