// Two bytes about each host block that a client holds, found from its address with no lock. So a
// free can tell whose block it is, how large, and whether it is ours at all.
#pragma once

#include <atomic>
#include <cstdint>

#include "storage/pool/block_map.h"

namespace mxpool {

struct alignas(2) BlockTag {
  // `kind` is one of these constants, or a lower number for a size class (thread_cache.h).
  // Inside a block that is aligned further. The block's start is stored just below.
  static constexpr uint8_t kInterior = 252;
  static constexpr uint8_t kCached = 253;
  static constexpr uint8_t kExact = 254;
  static constexpr uint8_t kSpilled = 255;

  uint8_t client : 7;  // from 1; 0 where no client's block starts
  uint8_t is_padded : 1;
  uint8_t kind;
};

// A table for each GiB of addresses, whose pages the system provides as they are touched.
class BlockTags {
 public:
  // Returns null if the address is misaligned, or its GiB has never held a client's block.
  static BlockTag* Find(const void* block) {
    const uintptr_t address = AddressOf(block);
    if (address / kGiB >= kTables || address % kBlockAlignment != 0) return nullptr;
    BlockTag* table = tables_[address / kGiB].load(std::memory_order_acquire);
    return table != nullptr ? table + address % kGiB / kBlockAlignment : nullptr;
  }

  static BlockTag& Make(const void* block);

 private:
  static constexpr size_t kTables = size_t{1} << 18;  // 48 bits of address
  static std::atomic<BlockTag*> tables_[kTables];
};

}  // namespace mxpool
