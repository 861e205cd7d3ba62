#include "storage/pool/heap.h"

#include <algorithm>
#include <exception>

#include "storage/base/error.h"
#include "storage/device/host/machine.h"

namespace mxpool {
namespace {

// Address space is reserved well beyond the budget, so that holes cost nothing.
constexpr size_t kReservationsPerBudget = 4;
constexpr size_t kLeastReservation = kGiB;
constexpr size_t kMostReservation = 64 * kGiB;
// The process's own addresses are reserved as they are needed, since a script may limit them.
constexpr size_t kFirstReservation = 16 * kMiB;
constexpr size_t kRoomToGrow = 8;

static_assert(kStreamsPerDevice <= 7, "Block::streams has a bit for each");

}  // namespace

Heap::Heap(Device& device, PageSource* pinned, size_t budget)
    : sources_{&device.pages(), pinned}, budget_(budget), order_(device) {}

BlockId Heap::AllocateNewPages(BlockId hole, int arena, size_t size, Stream& stream,
                               const BlockOwner* owner, Refusal& refusal) {
  refusal = {false, RoundUp(size, Source(arena).page_size())};
  if (size > budget_ || size > BlockMap::kMaxBlockSize) {
    refusal.by_device = size <= budget_;
    hole = size <= BlockMap::kMaxBlockSize ? CheapestHole(arena, size) : kNoBlock;
    if (hole != kNoBlock) refusal.new_pages = std::min(refusal.new_pages, NewPagesIn(hole, size));
    return kNoBlock;
  }
  try {
    if (hole == kNoBlock) hole = AddSegment(arena, size, refusal);
    if (hole != kNoBlock && Occupy(hole, size, stream, owner, refusal)) return hole;
    // Best fit ignores pages. Before refusing, look for a hole that needs fewer new pages.
    hole = CheapestHole(arena, size);
    if (hole != kNoBlock && NewPagesIn(hole, size) < refusal.new_pages &&
        Occupy(hole, size, stream, owner, refusal)) {
      return hole;
    }
    Source(arena).ReleaseSpare();
    return kNoBlock;
  } catch (const Error&) {
    try {
      sources_[0]->ReleaseSpare();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the cause
    }
    throw;
  }
}

size_t Heap::ReservationFor(const PageSource& source, size_t size) {
  const size_t ample = std::max(
      std::min(budget_, kMostReservation / kReservationsPerBudget) * kReservationsPerBudget,
      kLeastReservation);
  if (!source.takes_process_addresses()) return ample;
  if (IsAddressSpaceLimited()) {
    DropEmptySegments();
    return kFirstReservation;
  }
  size_t reserved = 0;
  for (const Segment& segment : segments_) reserved += segment.span().size();
  return std::min(ample, std::max({kFirstReservation, reserved, size * kRoomToGrow}));
}

BlockId Heap::AddSegment(int arena, size_t size, Refusal& refusal) {
  if (segments_.size() - unused_segment_numbers_.size() == BlockMap::kMaxSegments) {
    throw Error(StrCat("a pool holds at most ", BlockMap::kMaxSegments, " segments"));
  }
  PageSource& source = Source(arena);
  const size_t least = RoundUp(size, source.page_size());
  for (size_t bytes = ReservationFor(source, size);; bytes /= 2) {
    bytes = std::max(RoundDown(bytes, source.page_size()), least);
    if (void* base = source.Reserve(bytes)) return RegisterSegment(arena, base, bytes, false);
    if (bytes == least) break;
  }

  if (!Afford(least)) return kNoBlock;
  ++num_page_calls_;
  void* base = source.AllocateSegment(least);
  if (base == nullptr && GiveBackAll()) base = source.AllocateSegment(least);
  refusal.by_device = base == nullptr;
  if (base == nullptr) return kNoBlock;
  committed_ += least;
  return RegisterSegment(arena, base, least, true);
}

BlockId Heap::RegisterSegment(int arena, void* base, size_t bytes, bool fixed) {
  size_t number = segments_.size();
  if (unused_segment_numbers_.empty()) {
    segments_.emplace_back();
  } else {
    number = unused_segment_numbers_.back();
    unused_segment_numbers_.pop_back();
  }
  const Span span{AddressOf(base), AddressOf(base) + bytes};
  segments_[number] =
      Segment(span, Source(arena).page_size(), Source(arena).large_page_size(), fixed);
  return blocks_.AddSegment(number, arena, span);
}

void Heap::DropSegment(BlockId hole) {
  const size_t number = blocks_[hole].segment;
  const Span span = segments_[number].span();
  if (segments_[number].fixed()) {
    SourceOf(blocks_[hole]).FreeSegment(PointerTo(span.begin));
    committed_ -= span.size();
  } else {
    SourceOf(blocks_[hole]).Unreserve(PointerTo(span.begin), span.size());
  }
  blocks_.RemoveSegment(hole);
  segments_[number] = {};
  unused_segment_numbers_.push_back(number);
}

size_t Heap::NewPagesIn(BlockId hole, size_t size) const {
  const Block& block = blocks_[hole];
  const Segment& segment = segments_[block.segment];
  const Span under = segment.PagesUnder({block.address, block.address + size});
  const Span unshared = segment.PagesWithin(block.span());
  return SaturatingSub(std::min(under.end, unshared.end), std::max(under.begin, unshared.begin));
}

BlockId Heap::CheapestHole(int arena, size_t size) const {
  BlockId cheapest = kNoBlock;
  size_t least = SIZE_MAX;
  for (const int candidate : {arena, arena ^ 1}) {
    blocks_.ForEachHole(candidate, size, [&](BlockId hole) {
      if (blocks_[hole].size() >= size && NewPagesIn(hole, size) < least) {
        cheapest = hole;
        least = NewPagesIn(hole, size);
      }
      return least > 0;
    });
  }
  return cheapest;
}

bool Heap::Occupy(BlockId hole, size_t size, Stream& stream, const BlockOwner* owner,
                  Refusal& refusal) {
  const Block before = blocks_[hole];
  const Segment& segment = segments_[before.segment];
  refusal = {false, NewPagesIn(hole, size)};

  // If the block would end inside a large page, give that page back. Small pages replace it and
  // stay, so a repeating sequence of requests soon stops splitting large pages.
  if (const uintptr_t end = before.address + size; segment.CutsLargePage(end)) {
    GiveBack({{hole, segment.LargePageAt(end)}});
  }

  // The block goes live first, so that making room spares the cached pages under it.
  order_.BeforeReuse(before.streams, stream);
  blocks_.Carve(hole, size, owner);
  bool granted = false;
  try {
    granted = BackWithinBudget(hole, refusal);
  } catch (...) {
    blocks_.Release(hole, before.streams);
    throw;
  }
  if (!granted) blocks_.Release(hole, before.streams);
  return granted;
}

bool Heap::Grow(BlockId block, size_t size, Stream& stream) {
  const BlockId above = blocks_[block].above;
  const size_t more = size - blocks_[block].size();
  Refusal refusal;
  if (!blocks_[above].is_hole || blocks_[above].size() < more || IsInherited(block) ||
      !Occupy(above, more, stream, nullptr, refusal)) {
    return false;
  }
  blocks_.AbsorbAbove(block);
  return true;
}

void Heap::MarkInherited() {
  inherited_bytes_ = 0;
  inherited_pages_ = committed_;
  blocks_.ForEachLive([&](const Block& block) {
    const BlockId id = blocks_.FindLive(block.address);
    if (id >= is_inherited_.size()) is_inherited_.resize(2 * size_t{id});
    is_inherited_[id] = true;
    inherited_bytes_ += block.size();
  });
}

void Heap::ForgetInherited(BlockId block) {
  is_inherited_[block] = false;
  inherited_bytes_ -= blocks_[block].size();
  inherited_pages_ -= blocks_[block].size();
}

void Heap::Vacate(BlockId block) {
  const Segment& segment = segments_[blocks_[block].segment];
  if (segment.fixed()) return;
  Span pages = segment.PagesWithin(blocks_[block].span());
  for (Span run; !(run = segment.FirstRun(pages, true)).empty(); pages.begin = run.end) {
    GiveBack({{block, run}});
    committed_ += run.size();
    vacated_[block] += run.size();
  }
  SourceOf(blocks_[block]).ReleaseSpare();
}

bool Heap::Refill(BlockId block) {
  if (vacated_.count(block) == 0) return true;
  ForgetVacated(block);
  Refusal refusal;
  return BackWithinBudget(block, refusal);
}

void Heap::ForgetVacated(BlockId block) {
  if (const auto entry = vacated_.extract(block)) committed_ -= entry.mapped();
}

bool Heap::BackWithinBudget(BlockId block, Refusal& refusal) {
  const Segment& segment = segments_[blocks_[block].segment];
  const Span pages = segment.PagesUnder(blocks_[block].span());
  if (!Afford(pages.size() - segment.BackedBytes(pages))) return false;
  refusal.by_device = !BackBlock(block) && !(GiveBackAll() && BackBlock(block));
  SourceOf(blocks_[block]).ReleaseSpare();
  return !refusal.by_device;
}

bool Heap::BackBlock(BlockId block) {
  const Span bytes = blocks_[block].span();
  const size_t number = blocks_[block].segment;
  const Segment& segment = segments_[number];
  Span pages = segment.PagesUnder(bytes);
  for (Span run; !(run = segment.FirstRun(pages, false)).empty(); pages.begin = run.end) {
    const Span large =
        segment.LargePagesWithin({std::max(run.begin, bytes.begin), std::min(run.end, bytes.end)});
    if (large.empty() || !BackRun(number, large, true)) {
      // A device whose free memory is scattered may still have small pages.
      if (!BackRun(number, run, false)) return false;
    } else if (!BackRun(number, {run.begin, large.begin}, false) ||
               !BackRun(number, {large.end, run.end}, false)) {
      return false;
    }
  }
  return true;
}

bool Heap::BackRun(size_t segment, Span pages, bool large) {
  if (pages.empty()) return true;
  PageSource& source = Source(blocks_.ArenaOf(segment));
  void* base = PointerTo(pages.begin);
  ++num_page_calls_;
  if (large) {
    if (!source.BackLarge(base, pages.size())) return false;
    segments_[segment].SetBackedLarge(pages);
  } else {
    if (!source.Back(base, pages.size())) return false;
    segments_[segment].SetBacked(pages, true);
  }
  committed_ += pages.size();
  if (open_to_peers_) source.OpenToPeers(base, pages.size());
  return true;
}

size_t Heap::FindCached(size_t wanted, std::vector<CachedRun>* runs) const {
  size_t found = 0;
  // Large arenas first: their pages come in long runs, which take few calls.
  for (const int arena : {1, 0, 3, 2}) {
    if (found >= wanted || sources_[arena / 2] == nullptr) break;
    const size_t page = Source(arena).page_size();
    blocks_.ForEachHole(arena, page, [&](BlockId hole) {
      const Segment& segment = segments_[blocks_[hole].segment];
      Span pages = segment.PagesWithin(blocks_[hole].span());
      for (Span run; found < wanted && !(run = segment.FirstRun(pages, true)).empty();) {
        pages.begin = run.end;
        // A hole is filled from its start, so give back its last pages first.
        if (!segment.fixed() && run.size() > wanted - found) {
          run.begin = run.end - RoundUp(wanted - found, page);
          if (segment.CutsLargePage(run.begin)) run.begin = segment.LargePageAt(run.begin).begin;
        }
        found += run.size();
        if (runs != nullptr) runs->push_back({hole, run});
      }
      return found < wanted;
    });
  }
  return found;
}

size_t Heap::CachedBytes() const { return FindCached(SIZE_MAX, nullptr); }

void Heap::GiveBack(const std::vector<CachedRun>& runs) {
  for (const auto& [hole, pages] : runs) {
    order_.BeforeUnmap(blocks_[hole].streams);
    ++num_page_calls_;
    Segment& segment = segments_[blocks_[hole].segment];
    if (segment.fixed()) {
      DropSegment(hole);
    } else {
      SourceOf(blocks_[hole]).Unback(PointerTo(pages.begin), pages.size());
      segment.SetBacked(pages, false);
      committed_ -= pages.size();
    }
  }
}

bool Heap::MakeRoom(size_t bytes, size_t limit) {
  const size_t excess = SaturatingSub(committed_ + bytes, limit);
  if (excess == 0) return true;
  std::vector<CachedRun> runs;
  if (FindCached(excess, &runs) < excess) return false;
  GiveBack(runs);
  return true;
}

bool Heap::Afford(size_t bytes) {
  if (shared_ == nullptr) return MakeRoom(bytes, budget_);
  return MakeRoom(bytes, std::min(budget_, shared_->Limit() + inherited_pages_)) &&
         shared_->Claim(own_pages() + bytes);
}

bool Heap::GiveBackAll() {
  std::vector<CachedRun> runs;
  FindCached(SIZE_MAX, &runs);
  GiveBack(runs);
  return !runs.empty();
}

bool Heap::SetBudget(size_t budget) {
  if (!MakeRoom(0, budget)) return false;
  sources_[0]->ReleaseSpare();
  budget_ = budget;
  return true;
}

void Heap::OpenToPeers() {
  if (open_to_peers_) return;
  for (const Segment& segment : segments_) {
    if (segment.fixed()) continue;
    Span pages = segment.span();
    for (Span run; !(run = segment.FirstRun(pages, true)).empty(); pages.begin = run.end) {
      sources_[0]->OpenToPeers(PointerTo(run.begin), run.size());
    }
  }
  open_to_peers_ = true;
}

void Heap::EmptyCache() {
  GiveBackAll();
  sources_[0]->ReleaseSpare();
  DropEmptySegments();
}

void Heap::DropEmptySegments() {
  std::vector<BlockId> empty_segments;
  for (int arena = 0; arena < BlockMap::kArenas; ++arena) {
    blocks_.ForEachHole(arena, 0, [&](BlockId hole) {
      const Block& block = blocks_[hole];
      if (block.below == kNoBlock && block.above == kNoBlock) empty_segments.push_back(hole);
      return true;
    });
  }
  for (const BlockId hole : empty_segments) {
    const Segment& segment = segments_[blocks_[hole].segment];
    for (Span run; !segment.fixed() && !(run = segment.FirstRun(segment.span(), true)).empty();)
      GiveBack({{hole, run}});
    DropSegment(hole);
  }
}

}  // namespace mxpool
