// A client's host blocks with the manners of the system's malloc.
//
// Unless more is asked for, a block is aligned to 16 bytes and no further, as glibc's large ones
// are. TensorFlow and JAX share an array that is aligned to 64 and copy any other, so a better
// alignment would change a program's results.
#pragma once

#include <cstddef>

#include "storage/frameworks/block_tags.h"
#include "storage/frameworks/client.h"

namespace mxpool {

class MXPOOL_API MallocBlocks {
 public:
  // These throw on a refusal. The alignment is a power of two.
  static void* Allocate(Client& client, size_t bytes, size_t alignment = 1);
  static void* AllocateZeroed(Client& client, size_t bytes);
  static void* Reallocate(Client& client, void* memory, size_t bytes);

  // Rules out most other memory, with no call.
  static bool MayOwn(const void* memory) {
    return (AddressOf(memory) % kBlockAlignment & ~Client::kPadding) == 0;
  }
  static bool Owns(const void* memory);
  // For other memory these return 0 or false.
  static size_t UsableSize(const void* memory);
  static bool Free(void* memory) noexcept;
};

}  // namespace mxpool
