// Where blocks lie in the pool's address space: best fit with coalescing, in constant time.
// It knows nothing of pages or budgets, and never touches the memory that it describes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "storage/device/host/host_memory.h"
#include "storage/pool/segment.h"

namespace mxpool {

class BlockOwner;

constexpr size_t kBlockAlignment = 256;

using BlockId = uint32_t;
constexpr BlockId kNoBlock = 0;

// A live block or a hole. Two fit in a cache line, which is what keeps 100,000 of them cheap.
struct alignas(32) Block {
  uintptr_t address;
  uint64_t units : 40;  // of kBlockAlignment
  uint64_t segment : 16;
  uint64_t streams : 7;  // for a hole: a bit for each stream that freed part of it
  uint64_t is_hole : 1;
  BlockId below;
  BlockId above;
  union {
    const BlockOwner* owner;
    struct {
      BlockId previous;
      BlockId next;
    } in_bin;
  };

  size_t size() const { return static_cast<size_t>(units) * kBlockAlignment; }
  Span span() const { return {address, address + size()}; }
};

class BlockMap {
 public:
  // Blocks of different arenas never share a segment.
  static constexpr int kArenas = 4;
  static constexpr size_t kMaxSegments = size_t{1} << 16;
  static constexpr size_t kMaxBlockSize = (size_t{1} << 47);

  BlockMap();

  const Block& operator[](BlockId id) const { return blocks_[id]; }
  int ArenaOf(size_t segment) const { return arena_of_segment_[segment]; }

  // A segment is added, and removed, as a single hole.
  BlockId AddSegment(size_t segment, int arena, Span span);
  void RemoveSegment(BlockId hole);

  // The smallest hole that holds `size`, to within a bin's width, or kNoBlock.
  BlockId FindHole(int arena, size_t size) const;
  // Makes the first `size` bytes of a hole a live block, under the same id.
  void Carve(BlockId hole, size_t size, const BlockOwner* owner);
  // The live block that starts at `address`, or kNoBlock.
  BlockId FindLive(uintptr_t address) const { return table_[SlotOf(address)].id; }
  // Makes the live block that follows `block` a part of it.
  void AbsorbAbove(BlockId block);
  void Release(BlockId block, unsigned streams);

  // Visits the holes of about `least_size` or more, largest first, until `visit` returns false.
  template <typename Visit>
  void ForEachHole(int arena, size_t least_size, const Visit& visit) const {
    const Bins& bins = bins_[arena];
    const int lowest = BinOf(least_size / kBlockAlignment);
    for (int word = kBins / 64 - 1; word >= lowest / 64; --word) {
      for (uint64_t left = bins.occupied[word]; left != 0;) {
        const int bit = 63 - __builtin_clzll(left);
        left ^= uint64_t{1} << bit;
        if (word * 64 + bit < lowest) return;
        for (BlockId id = bins.first[word * 64 + bit]; id != kNoBlock;) {
          if (!visit(id)) return;
          id = blocks_[id].in_bin.next;
        }
      }
    }
  }

  template <typename Visit>
  void ForEachLive(const Visit& visit) const {
    for (const Slot& slot : table_) {
      if (slot.id != kNoBlock) visit(blocks_[slot.id]);
    }
  }

 private:
  // A bin for each size up to 32 KiB, then 64 bins for each doubling.
  static constexpr int kBins = 36 * 64;
  static int BinOf(uint64_t units) {
    const int shift = 57 - __builtin_clzll(units | 64);
    return shift * 64 + static_cast<int>(units >> shift);
  }

  struct Bins {
    uint64_t occupied_words = 0;
    std::array<uint64_t, kBins / 64> occupied{};
    std::array<BlockId, kBins> first{};
  };

  // Open addressing. The hash is kept, so that probing and rehashing read no Block.
  struct Slot {
    uint32_t hash = 0;
    BlockId id = kNoBlock;
  };
  using Table = std::vector<Slot, HugePageAllocator<Slot>>;
  static uint32_t Hash(uintptr_t address) {
    return static_cast<uint32_t>((address / kBlockAlignment * 0x9E3779B97F4A7C15) >> 32);
  }
  size_t SlotOf(uintptr_t address) const {
    const uint32_t hash = Hash(address);
    for (size_t at = hash >> table_shift_;; at = (at + 1) & table_mask_) {
      const Slot slot = table_[at];
      if (slot.id == kNoBlock || (slot.hash == hash && blocks_[slot.id].address == address)) {
        return at;
      }
    }
  }
  void Enter(Slot slot);
  void Forget(uintptr_t address);
  void GrowTable();

  BlockId NewBlock();
  void Retire(BlockId id);
  void Bin(Bins& bins, BlockId id);
  void Unbin(Bins& bins, BlockId id);

  // Block 0 stands for "none". It counts as live, and absorbs writes to missing neighbours.
  std::vector<Block, HugePageAllocator<Block>> blocks_;
  BlockId retired_ = kNoBlock;
  std::array<Bins, kArenas> bins_;
  std::vector<uint8_t> arena_of_segment_;
  Table table_;
  size_t table_mask_;
  int table_shift_;
  size_t num_live_ = 0;
};

}  // namespace mxpool
