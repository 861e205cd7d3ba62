#include "storage/pool/block_map.h"

#include <algorithm>
#include <utility>

#include "storage/base/error.h"

namespace mxpool {
namespace {

constexpr int kFirstTableBits = 8;
constexpr size_t kMaxLiveBlocks = size_t{1} << 29;
// Sizes within a bin differ by under 2%, so a longer search would gain little.
constexpr int kCandidatesInBin = 8;

}  // namespace

static_assert(sizeof(Block) == 32);

BlockMap::BlockMap()
    : blocks_(1),
      table_(size_t{1} << kFirstTableBits),
      table_mask_(table_.size() - 1),
      table_shift_(32 - kFirstTableBits) {}

inline BlockId BlockMap::NewBlock() {
  if (retired_ == kNoBlock) {
    blocks_.emplace_back();
    return static_cast<BlockId>(blocks_.size() - 1);
  }
  return std::exchange(retired_, blocks_[retired_].above);
}

inline void BlockMap::Retire(BlockId id) { blocks_[id].above = std::exchange(retired_, id); }

inline void BlockMap::Bin(Bins& bins, BlockId id) {
  const unsigned bin = BinOf(blocks_[id].units);
  const BlockId next = std::exchange(bins.first[bin], id);
  blocks_[id].in_bin = {kNoBlock, next};
  blocks_[next].in_bin.previous = id;
  bins.occupied[bin / 64] |= uint64_t{1} << (bin % 64);
  bins.occupied_words |= uint64_t{1} << (bin / 64);
}

// Whether a list becomes empty is unpredictable, so this is written without branches.
inline void BlockMap::Unbin(Bins& bins, BlockId id) {
  const unsigned bin = BinOf(blocks_[id].units);
  const auto [previous, next] = blocks_[id].in_bin;
  blocks_[next].in_bin.previous = previous;
  blocks_[previous].in_bin.next = next;
  bins.first[bin] ^= (id ^ next) & -static_cast<BlockId>(previous == kNoBlock);
  bins.occupied[bin / 64] ^= static_cast<uint64_t>((previous | next) == kNoBlock) << (bin % 64);
  bins.occupied_words ^= static_cast<uint64_t>(bins.occupied[bin / 64] == 0) << (bin / 64);
}

inline void BlockMap::Enter(Slot slot) {
  size_t at = slot.hash >> table_shift_;
  while (table_[at].id != kNoBlock) at = (at + 1) & table_mask_;
  table_[at] = slot;
}

inline void BlockMap::Forget(uintptr_t address) {
  size_t gap = SlotOf(address);
  for (size_t at = (gap + 1) & table_mask_; table_[at].id != kNoBlock;
       at = (at + 1) & table_mask_) {
    const size_t home = table_[at].hash >> table_shift_;
    if (((at - home) & table_mask_) >= ((at - gap) & table_mask_)) {
      table_[std::exchange(gap, at)] = table_[at];
    }
  }
  table_[gap] = {};
}

void BlockMap::GrowTable() {
  if (num_live_ >= kMaxLiveBlocks) {
    throw Error(StrCat("a pool holds at most ", kMaxLiveBlocks, " blocks"));
  }
  const Table old = std::exchange(table_, Table(table_.size() * 2));
  table_mask_ = table_.size() - 1;
  --table_shift_;
  for (const Slot slot : old) {
    if (slot.id != kNoBlock) Enter(slot);
  }
}

BlockId BlockMap::AddSegment(size_t segment, int arena, Span span) {
  arena_of_segment_.resize(std::max(arena_of_segment_.size(), segment + 1));
  arena_of_segment_[segment] = static_cast<uint8_t>(arena);
  const BlockId id = NewBlock();
  blocks_[id] = {span.begin, span.size() / kBlockAlignment, segment, 0, 1, kNoBlock, kNoBlock, {}};
  Bin(bins_[arena], id);
  return id;
}

void BlockMap::RemoveSegment(BlockId hole) {
  Unbin(bins_[ArenaOf(blocks_[hole].segment)], hole);
  Retire(hole);
}

BlockId BlockMap::FindHole(int arena, size_t size) const {
  const Bins& bins = bins_[arena];
  const uint64_t units = size / kBlockAlignment;
  unsigned bin = BinOf(units);
  if (units >= 128) {  // this bin also holds holes that are too small
    BlockId id = bins.first[bin++];
    for (int tried = 0; id != kNoBlock && tried < kCandidatesInBin; ++tried) {
      if (blocks_[id].units >= units) return id;
      id = blocks_[id].in_bin.next;
    }
  }
  unsigned word = bin / 64;
  uint64_t candidates = bins.occupied[word] & (~uint64_t{0} << (bin % 64));
  if (candidates == 0) {
    const uint64_t later = bins.occupied_words & (~uint64_t{1} << word);
    if (later == 0) return kNoBlock;
    word = __builtin_ctzll(later);
    candidates = bins.occupied[word];
  }
  return bins.first[word * 64 + __builtin_ctzll(candidates)];
}

void BlockMap::Carve(BlockId hole, size_t size, const BlockOwner* owner) {
  __builtin_prefetch(&table_[Hash(blocks_[hole].address) >> table_shift_]);
  // The steps that can throw come first, so that a failure changes nothing.
  if (num_live_ * 4 > table_mask_) GrowTable();
  const uint64_t units = size / kBlockAlignment;
  const BlockId rest = blocks_[hole].units > units ? NewBlock() : kNoBlock;

  Block& block = blocks_[hole];
  Bins& bins = bins_[ArenaOf(block.segment)];
  Unbin(bins, hole);
  if (rest != kNoBlock) {
    blocks_[rest] = {block.address + size,
                     block.units - units,
                     block.segment,
                     block.streams,
                     1,
                     hole,
                     block.above,
                     {}};
    blocks_[block.above].below = rest;
    block.above = rest;
    block.units = units;
    Bin(bins, rest);
  }
  block.is_hole = 0;
  block.owner = owner;
  Enter({Hash(block.address), hole});
  ++num_live_;
}

void BlockMap::AbsorbAbove(BlockId id) {
  Block& block = blocks_[id];
  const BlockId above = block.above;
  Forget(blocks_[above].address);
  --num_live_;
  block.units += blocks_[above].units;
  block.above = blocks_[above].above;
  blocks_[block.above].below = id;
  Retire(above);
}

void BlockMap::Release(BlockId id, unsigned streams) {
  Block& block = blocks_[id];
  // With many blocks each neighbour is a cache miss. Prefetching lets the misses overlap.
  __builtin_prefetch(&blocks_[block.above]);
  __builtin_prefetch(&blocks_[block.below]);
  Forget(block.address);
  --num_live_;
  Bins& bins = bins_[ArenaOf(block.segment)];
  uint64_t units = block.units;
  if (const BlockId above = block.above; blocks_[above].is_hole) {
    Unbin(bins, above);
    units += blocks_[above].units;
    streams |= blocks_[above].streams;
    block.above = blocks_[above].above;
    blocks_[block.above].below = id;
    Retire(above);
  }
  if (const BlockId below = block.below; blocks_[below].is_hole) {
    Unbin(bins, below);
    units += blocks_[below].units;
    streams |= blocks_[below].streams;
    block.address = blocks_[below].address;
    block.below = blocks_[below].below;
    blocks_[block.below].above = id;
    Retire(below);
  }
  block.units = units;
  block.streams = streams;
  block.is_hole = 1;
  Bin(bins, id);
}

}  // namespace mxpool
