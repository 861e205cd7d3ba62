#include "storage/pool/pool.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <utility>

#include "storage/base/byte_size.h"
#include "storage/device/host/host_memory.h"
#include "storage/pool/observer.h"
#include "storage/pool/registry.h"
#include "storage/pool/report.h"

namespace mxpool {

Pool& Pool::Get(Context context) { return PoolRegistry::Get(context); }

Pool::Pool(Device& device, PageSource* pinned, size_t budget, std::string origin)
    : device_(device),
      has_checker_(device.pages().has_checker()),
      budget_origin_(std::move(origin)),
      heap_(device, pinned, budget) {}

Pool::~Pool() {
  try {
    std::vector<uintptr_t> live;
    heap_.blocks().ForEachLive([&](const Block& block) { live.push_back(block.address); });
    for (const uintptr_t address : live) Free(PointerTo(address), device_.stream(kComputeStream));
    heap_.EmptyCache();
  } catch (const std::exception& error) {
    LOG(WARNING) << "mxpool: a pool could not give its memory back: " << error.what();
  }
}

inline void Pool::Publish() {
  if (SharedBudget* shared = heap_.shared())
    shared->Publish(heap_.own_pages(), counts_.in_use - heap_.inherited_bytes());
}

inline void* Pool::Grant(size_t bytes, Stream& stream, const BlockOwner* owner, MemoryKind kind,
                         Refusal& refusal) {
  // The cap keeps the rounding from wrapping; the heap refuses anything that large.
  const size_t size = RoundUp(std::min(bytes, size_t{1} << 63), kBlockAlignment);
  std::unique_lock lock(mutex_);
  if (refusals_planned_ > 0 && counts_.num_allocs >= refusals_start_) {
    --refusals_planned_;
    return nullptr;
  }
  const size_t committed = heap_.committed();
  const BlockId id = heap_.Allocate(size, kind, stream, owner, refusal);
  counts_.peak_committed = std::max(counts_.peak_committed, heap_.committed());
  counts_.in_use += id != kNoBlock ? size : 0;
  Publish();
  if (id == kNoBlock) return nullptr;
  const Block& block = heap_.blocks()[id];
  void* const start = PointerTo(block.address);
  ++counts_.num_allocs;
  counts_.peak_in_use = std::max(counts_.peak_in_use, counts_.in_use);
  if (has_checker_) heap_.SourceOf(block).MarkBlock(start, bytes, true, stream);
  if (!observers_.empty()) Announce(true, block);
  if (heap_.committed() > committed && heap_.shared() != nullptr) {
    lock.unlock();
    heap_.shared()->AfterGrowth();
  }
  return start;
}

bool Pool::Reclaim(bool may_wait) const {
  BlockKeeper* keeper = keeper_;
  if (keeper != nullptr) keeper->GiveBack(may_wait);
  return keeper != nullptr;
}

void* Pool::GrantAfterReclaiming(size_t bytes, Stream& stream, const BlockOwner* owner,
                                 MemoryKind kind, Refusal& refusal) {
  if (void* block = Reclaim(true) ? Grant(bytes, stream, owner, kind, refusal) : nullptr)
    return block;
  if (SharedBudget* shared = heap_.shared(); shared != nullptr && bytes <= budget()) {
    shared->Settle(refusal.by_device ? SIZE_MAX : refusal.new_pages);
    if (void* block = Grant(bytes, stream, owner, kind, refusal)) return block;
  }
  // On an integrated GPU, the memory that one pool lacks may be lying in the other's cache.
  if (!refusal.by_device || !device_.uses_host_memory()) return nullptr;
  PoolRegistry::EmptyHostMemoryCaches();
  return Grant(bytes, stream, owner, kind, refusal);
}

void* Pool::TryAllocate(size_t bytes, Stream& stream, const BlockOwner* owner, MemoryKind kind) {
  if (bytes == 0) return nullptr;
  Refusal refusal;
  void* block = Grant(bytes, stream, owner, kind, refusal);
  return block != nullptr ? block : GrantAfterReclaiming(bytes, stream, owner, kind, refusal);
}

void* Pool::Allocate(size_t bytes, Stream& stream, const BlockOwner* owner, MemoryKind kind) {
  if (bytes == 0) return nullptr;
  Refusal refusal;
  if (void* block = Grant(bytes, stream, owner, kind, refusal)) return block;
  if (void* block = GrantAfterReclaiming(bytes, stream, owner, kind, refusal)) return block;
  const auto free_one = last_resort_.load();
  while (free_one != nullptr && bytes <= budget() && free_one(*this)) {
    if (void* block = TryAllocate(bytes, stream, owner, kind)) return block;
  }
  {
    const std::lock_guard lock(mutex_);
    ++counts_.num_refusals;
  }
  throw ExplainRefusal(Picture(), bytes, owner, refusal);
}

bool Pool::Free(void* block, Stream& stream) noexcept {
  if (block == nullptr) return true;
  {
    const std::lock_guard lock(mutex_);
    if (const BlockId id = heap_.blocks().FindLive(AddressOf(block)); id != kNoBlock) {
      const Block freed = heap_.blocks()[id];
      if (has_checker_) heap_.SourceOf(freed).MarkBlock(block, freed.size(), false, stream);
      const bool is_inherited = heap_.IsInherited(id);
      heap_.Free(id, stream);
      ++counts_.num_frees;
      counts_.in_use -= freed.size();
      Publish();
      if (!observers_.empty()) Announce(false, freed, is_inherited);
      return true;
    }
    ++counts_.num_bad_frees;
  }
  LOG(WARNING) << "mxpool: ignored a free of " << block << " on " << device_.context()
               << ", which was freed already or did not come from this pool";
  return false;
}

bool Pool::Grow(void* block, size_t bytes, Stream& stream) {
  const size_t size = RoundUp(std::min(bytes, size_t{1} << 63), kBlockAlignment);
  const std::lock_guard lock(mutex_);
  const BlockId id = heap_.blocks().FindLive(AddressOf(block));
  const Block before = heap_.blocks()[id];
  const bool has_grown = id != kNoBlock && size > before.size() && heap_.Grow(id, size, stream);
  counts_.peak_committed = std::max(counts_.peak_committed, heap_.committed());
  if (has_grown) {
    counts_.in_use -= before.size();
    Announce(false, before);
    counts_.in_use += size;
    counts_.peak_in_use = std::max(counts_.peak_in_use, counts_.in_use);
    if (has_checker_) heap_.SourceOf(before).MarkBlock(block, bytes, true, stream);
  }
  Publish();
  if (has_grown) Announce(true, heap_.blocks()[id]);
  return has_grown;
}

void Pool::Vacate(void* block) {
  const std::lock_guard lock(mutex_);
  const BlockId id = heap_.blocks().FindLive(AddressOf(block));
  if (id != kNoBlock) heap_.Vacate(id);
}

bool Pool::Refill(void* block) {
  const std::lock_guard lock(mutex_);
  const bool is_refilled = heap_.Refill(heap_.blocks().FindLive(AddressOf(block)));
  Publish();
  return is_refilled;
}

size_t Pool::SizeOf(const void* block) const {
  const std::lock_guard lock(mutex_);
  const BlockId id = heap_.blocks().FindLive(AddressOf(block));
  return id != kNoBlock ? heap_.blocks()[id].size() : 0;
}

void Pool::PlanRefusals(uint64_t granted, uint64_t refused) {
  const std::lock_guard lock(mutex_);
  refusals_start_ = counts_.num_allocs + granted;
  refusals_planned_ = refused;
}

size_t Pool::budget() const {
  const std::lock_guard lock(mutex_);
  return heap_.budget();
}

size_t Pool::room() const {
  const Occupancy now = occupancy();
  return SaturatingSub(now.budget, now.in_use + now.unpooled);
}

Occupancy Pool::occupancy() const {
  const std::lock_guard lock(mutex_);
  if (const SharedBudget* shared = heap_.shared()) {
    if (const Occupancy job = shared->occupancy(); job.budget <= heap_.budget()) return job;
  }
  return {heap_.budget(), counts_.in_use, heap_.committed()};
}

void Pool::Share(SharedBudget& shared) {
  const std::lock_guard lock(mutex_);
  heap_.Share(shared);
  Publish();
}

void Pool::MarkInherited() {
  const std::lock_guard lock(mutex_);
  heap_.EmptyCache();
  heap_.MarkInherited();
  Publish();
}

void Pool::SetBudget(size_t bytes, std::string origin) {
  Reclaim(true);
  const std::lock_guard lock(mutex_);
  if (!heap_.SetBudget(bytes)) {
    throw InvalidArgument(StrCat("the budget of ", device_.context(), " cannot be lowered to ",
                                 FormatBytesExactly(bytes), ": live arrays hold ",
                                 FormatBytesExactly(heap_.committed() - heap_.CachedBytes()),
                                 " of pages. Delete some first"));
  }
  Publish();
  budget_origin_ = std::move(origin);
  budget_was_set_ = true;
}

bool Pool::budget_was_set() const {
  const std::lock_guard lock(mutex_);
  return budget_was_set_;
}

std::string Pool::budget_origin() const {
  const std::lock_guard lock(mutex_);
  return budget_origin_;
}

void Pool::EmptyCache() {
  Reclaim(true);
  const std::lock_guard lock(mutex_);
  heap_.EmptyCache();
  Publish();
}

void Pool::OpenToPeers() {
  const std::lock_guard lock(mutex_);
  heap_.OpenToPeers();
}

PoolStats Pool::StatsWhileLocked() const {
  PoolStats stats = counts_;
  stats.budget = heap_.budget();
  stats.committed = heap_.committed();
  stats.cached = heap_.CachedBytes();
  stats.num_page_calls = heap_.num_page_calls();
  stats.bytes_to_device = device_.traffic().to_device;
  stats.bytes_to_host = device_.traffic().to_host;
  return stats;
}

PoolStats Pool::stats() const {
  Reclaim(false);
  const std::lock_guard lock(mutex_);
  return StatsWhileLocked();
}

void Pool::CountCopyOnWrite(size_t bytes) {
  const std::lock_guard lock(mutex_);
  counts_.bytes_copied_on_write += bytes;
}

void Pool::ResetPeak() {
  Reclaim(false);
  const std::lock_guard lock(mutex_);
  counts_.peak_in_use = counts_.in_use;
  counts_.peak_committed = heap_.committed();
}

PoolPicture Pool::Picture() const {
  const InsidePools inside;
  PoolPicture picture = OwnPicture();
  if (heap_.shared() != nullptr) heap_.shared()->Widen(picture);
  return picture;
}

PoolPicture Pool::OwnPicture() const {
  Reclaim(false);
  PoolPicture picture;
  picture.context = device_.context();
  picture.memory = device_.memory();
  picture.headroom = device_.headroom();
  picture.uses_host_memory = device_.uses_host_memory();

  const std::lock_guard lock(mutex_);
  picture.stats = StatsWhileLocked();
  picture.budget_origin = budget_origin_;
  std::vector<const Block*> live;
  heap_.blocks().ForEachLive([&](const Block& block) {
    // In a job, the parent names them.
    if (heap_.shared() == nullptr || !heap_.IsInherited(heap_.blocks().FindLive(block.address)))
      live.push_back(&block);
  });
  const auto shown = live.begin() + static_cast<int>(std::min(live.size(), kBlocksInReport));
  std::partial_sort(live.begin(), shown, live.end(),
                    [](const Block* a, const Block* b) { return a->size() > b->size(); });
  std::for_each(live.begin(), shown, [&](const Block* block) {
    picture.largest.push_back({block->size(), DescribeOwner(block->owner)});
  });
  return picture;
}

std::string Pool::Report() const { return FormatReport(Picture()); }

OutOfMemory Pool::Refuse(size_t bytes, const BlockOwner& owner) const {
  return ExplainRefusal(Picture(), bytes, &owner, {false, bytes});
}

void Pool::AdmitOutsideBudget(size_t bytes, const BlockOwner& owner) {
  if (AdmitHostBytes(bytes)) return;
  PoolRegistry::EmptyHostMemoryCaches();
  if (AdmitHostBytes(bytes)) return;
  throw ExplainRefusal(Get(Context::Cpu()).Picture(), bytes, &owner, {true, bytes});
}

void Pool::Announce(bool allocated, const Block& block, bool is_inherited) {
  const PoolEvent event{allocated,         device_.context(), block.address,
                        block.size(),      block.owner,       counts_.in_use,
                        heap_.committed(), heap_.budget(),    is_inherited};
  for (PoolObserver* observer : observers_) observer->Observe(event);
}

// The observer is first told of the blocks that are already live, so that a replay needs as much
// memory as the program did.
void Pool::Attach(PoolObserver& observer) {
  const std::lock_guard lock(mutex_);
  size_t in_use = 0;
  heap_.blocks().ForEachLive([&](const Block& block) {
    in_use += block.size();
    observer.Observe({true, device_.context(), block.address, block.size(), block.owner, in_use,
                      heap_.committed(), heap_.budget(),
                      heap_.IsInherited(heap_.blocks().FindLive(block.address))});
  });
  observers_.push_back(&observer);
}

void Pool::Detach(PoolObserver& observer) {
  const std::lock_guard lock(mutex_);
  observers_.erase(std::remove(observers_.begin(), observers_.end(), &observer), observers_.end());
}

}  // namespace mxpool
