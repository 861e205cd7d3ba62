// Blocks, the pages under them, and the limit on those pages. One thread at a time.
//
// A large page lies wholly inside one live block or wholly inside one hole. So it can always be
// given back when no block needs it, and never costs a request its place in the budget.
#pragma once

#include <array>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "storage/base/arithmetic.h"
#include "storage/device/device.h"
#include "storage/pool/block_map.h"
#include "storage/pool/segment.h"
#include "storage/pool/shared_budget.h"
#include "storage/pool/stream_order.h"

namespace mxpool {

enum class MemoryKind { kOrdinary, kPinned };

// Why a request was not granted.
struct Refusal {
  bool by_device = false;  // the budget had room, but the device or the machine had not
  size_t new_pages = 0;    // bytes that the request would have added to the pages under live blocks
};

class Heap {
 public:
  // Smaller blocks live apart from larger ones, so that they pin few pages.
  static constexpr size_t kLargeBlock = kMiB;

  // `pinned` may be null if no pinned memory will be asked for.
  Heap(Device& device, PageSource* pinned, size_t budget);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  const BlockMap& blocks() const { return blocks_; }
  size_t budget() const { return budget_; }
  size_t committed() const { return committed_; }
  // The number of calls that backed or gave back memory. It does not grow in steady state.
  uint64_t num_page_calls() const { return num_page_calls_; }
  // Committed pages that no live block touches. Takes time in proportion to the holes.
  size_t CachedBytes() const;

  // `size` is a positive multiple of kBlockAlignment. Returns kNoBlock on refusal.
  BlockId Allocate(size_t size, MemoryKind kind, Stream& stream, const BlockOwner* owner,
                   Refusal& refusal) {
    const int arena = ArenaFor(size, kind);
    const BlockId hole = size <= budget_ ? blocks_.FindHole(arena, size) : kNoBlock;
    if (hole != kNoBlock) {
      const Block& block = blocks_[hole];
      const Segment& segment = segments_[block.segment];
      const uintptr_t end = block.address + size;
      if (segment.IsBacked({block.address, end}) && !segment.CutsLargePage(end)) {
        order_.BeforeReuse(block.streams, stream);
        blocks_.Carve(hole, size, owner);
        return hole;
      }
    }
    return AllocateNewPages(hole, arena, size, stream, owner, refusal);
  }

  void Free(BlockId block, const Stream& stream) {
    if (!vacated_.empty()) ForgetVacated(block);
    if (IsInherited(block)) ForgetInherited(block);
    blocks_.Release(block, order_.NoteFree(stream));
  }

  // Lengthens a live block where it lies. Returns false if that does not fit.
  bool Grow(BlockId block, size_t size, Stream& stream);

  // From now on, pages must also fit in `shared`.
  void Share(SharedBudget& shared) { shared_ = &shared; }
  SharedBudget* shared() const { return shared_; }
  // For a forked child, whose blocks are its parent's until it frees them.
  void MarkInherited();
  bool IsInherited(BlockId block) const {
    return inherited_bytes_ > 0 && block < is_inherited_.size() && is_inherited_[block];
  }
  size_t inherited_bytes() const { return inherited_bytes_; }
  size_t own_pages() const { return SaturatingSub(committed_, inherited_pages_); }

  // Gives the device the pages that a live block shares with no other. They stay in the budget
  // until the block is freed, so only a full device can keep Refill from backing them again.
  void Vacate(BlockId block);
  bool Refill(BlockId block);

  // Returns false, and changes nothing, if the pages under live blocks do not fit.
  bool SetBudget(size_t budget);
  void EmptyCache();
  // Lets other GPUs reach the pages that are backed now, and all that are backed later.
  void OpenToPeers();

  PageSource& SourceOf(const Block& block) const { return Source(blocks_.ArenaOf(block.segment)); }

 private:
  struct CachedRun {
    BlockId hole;
    Span pages;
  };

  static int ArenaFor(size_t size, MemoryKind kind) {
    return (kind == MemoryKind::kPinned ? 2 : 0) + (size >= kLargeBlock ? 1 : 0);
  }
  PageSource& Source(int arena) const { return *sources_[arena / 2]; }

  BlockId AllocateNewPages(BlockId hole, int arena, size_t size, Stream& stream,
                           const BlockOwner* owner, Refusal& refusal);
  size_t ReservationFor(const PageSource& source, size_t size);
  BlockId AddSegment(int arena, size_t size, Refusal& refusal);
  void DropEmptySegments();
  BlockId RegisterSegment(int arena, void* base, size_t bytes, bool fixed);
  void DropSegment(BlockId hole);
  bool Occupy(BlockId hole, size_t size, Stream& stream, const BlockOwner* owner, Refusal& refusal);
  void ForgetVacated(BlockId block);
  void ForgetInherited(BlockId block);
  bool BackWithinBudget(BlockId block, Refusal& refusal);
  bool BackBlock(BlockId block);
  bool BackRun(size_t segment, Span pages, bool large);
  size_t NewPagesIn(BlockId hole, size_t size) const;
  BlockId CheapestHole(int arena, size_t size) const;

  // Gives back cached pages until `bytes` more fit under `limit`. If that is impossible, gives back
  // nothing and returns false.
  bool MakeRoom(size_t bytes, size_t limit);
  // The same under the budgets, and it claims the bytes from a shared one.
  bool Afford(size_t bytes);
  size_t FindCached(size_t wanted, std::vector<CachedRun>* runs) const;
  void GiveBack(const std::vector<CachedRun>& runs);
  // Gives back all cached pages, for when the device is full. Returns whether there were any.
  bool GiveBackAll();

  std::array<PageSource*, 2> sources_;
  size_t budget_;
  size_t committed_ = 0;
  SharedBudget* shared_ = nullptr;
  size_t inherited_bytes_ = 0;
  size_t inherited_pages_ = 0;
  std::vector<bool> is_inherited_;  // by block
  uint64_t num_page_calls_ = 0;
  bool open_to_peers_ = false;
  StreamOrder order_;
  std::vector<Segment> segments_;
  std::vector<size_t> unused_segment_numbers_;
  std::unordered_map<BlockId, size_t> vacated_;  // bytes that count as committed
  BlockMap blocks_;
};

}  // namespace mxpool
