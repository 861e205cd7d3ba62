// A device's memory under a hard budget. Safe to use from any thread.
//
//   Pool& pool = Pool::Get(Context::Gpu(0));
//   pool.SetBudget(256 * kMiB);
//   void* block = pool.Allocate(bytes, stream);  // or throws OutOfMemory, and changes nothing
//   pool.Free(block, stream);                    // the stream may still be working on it
//
// The budget counts pages, and pages move to where they are needed. So a request is granted
// whenever the pages under live blocks, this one included, fit, however the holes lie.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "storage/base/api.h"
#include "storage/base/error.h"
#include "storage/base/reentry.h"
#include "storage/base/spinning_mutex.h"
#include "storage/device/device.h"
#include "storage/pool/heap.h"

namespace mxpool {

// Says what a block is for, in errors and reports. It must outlive the block.
class BlockOwner {
 public:
  // A noun phrase. Runs under the pool's lock, so it may do nothing but format text.
  virtual std::string Describe() const = 0;
  // Whether the block holds a computed result, so that reading in parts would avoid allocating it.
  virtual bool is_result() const { return false; }
  // The name of the other library that holds the block, or null. The string must live as long as
  // the process.
  virtual const char* framework() const { return nullptr; }

 protected:
  ~BlockOwner() = default;
};

// An owner that is only a name.
class NamedOwner final : public BlockOwner {
 public:
  explicit constexpr NamedOwner(const char* name) : name_(name) {}
  std::string Describe() const override { return name_; }

 private:
  const char* name_;
};

struct PoolStats {
  size_t budget = 0;
  size_t in_use = 0;     // live blocks, each rounded up to kBlockAlignment
  size_t committed = 0;  // pages with memory behind them; never above the budget
  size_t cached = 0;     // committed pages that no live block touches
  size_t peak_in_use = 0;
  size_t peak_committed = 0;
  uint64_t num_allocs = 0;
  uint64_t num_frees = 0;
  uint64_t num_refusals = 0;
  uint64_t num_bad_frees = 0;
  uint64_t num_page_calls = 0;
  uint64_t bytes_to_device = 0;
  uint64_t bytes_to_host = 0;
  uint64_t bytes_copied_on_write = 0;
};

// Holds blocks that their users have freed, outside the pool's lock.
class BlockKeeper {
 public:
  // Frees the held blocks that need no wait for a device, or all of them if `may_wait`.
  virtual void GiveBack(bool may_wait) = 0;

 protected:
  ~BlockKeeper() = default;
};

struct PoolPicture;
class PoolObserver;

class MXPOOL_API Pool {
 public:
  // The process's pool for the device. It is never destroyed.
  static Pool& Get(Context context);

  // A pool of one's own, for replays and tests. `origin` completes "the budget is ...".
  Pool(Device& device, PageSource* pinned, size_t budget, std::string origin);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  Device& device() const { return device_; }

  // Aligned to kBlockAlignment, and null for zero bytes. `stream` is the first to use the block.
  void* Allocate(size_t bytes, Stream& stream, const BlockOwner* owner = nullptr,
                 MemoryKind kind = MemoryKind::kOrdinary);
  // Like Allocate, for a caller that can make do with less: a refusal returns null and is not
  // counted.
  void* TryAllocate(size_t bytes, Stream& stream, const BlockOwner* owner = nullptr,
                    MemoryKind kind = MemoryKind::kOrdinary);
  // `stream` is the last to use the block. A pointer that is not a live block is logged and left
  // alone, and the result is false.
  bool Free(void* block, Stream& stream) noexcept;

  // Lengthens a live block where it lies. Returns false if that does not fit.
  bool Grow(void* block, size_t bytes, Stream& stream);

  // Lends the device the memory behind a live block that nothing is using, and takes it back. The
  // block keeps its address and its place in the budget, but not its values. Refill returns false
  // if the device has no room.
  void Vacate(void* block);
  bool Refill(void* block);

  // The size of a live block, or 0 for any other pointer.
  size_t SizeOf(const void* block) const;
  // The pool asks the keeper for its blocks before refusing a request, shrinking or reporting
  // statistics. The keeper must never be destroyed.
  void SetKeeper(BlockKeeper& keeper) { keeper_ = &keeper; }
  // Allocate calls it before refusing, for as long as it says that it has freed something.
  void SetLastResort(bool (*free_one)(const Pool&)) { last_resort_ = free_one; }

  size_t budget() const;
  // The budget less the live blocks. It is a hint for optional requests: a request of this size may
  // still be refused.
  size_t room() const;
  // The whole job's, unless the pool's own budget is the lower one.
  Occupancy occupancy() const;
  // From now on the pool's pages must also fit in `shared`, which must never be destroyed.
  void Share(SharedBudget& shared);
  // Call in a forked child, whose parent is charged for the blocks that are live now.
  void MarkInherited();
  void SetBudget(size_t bytes, std::string origin = "from set_budget");
  bool budget_was_set() const;
  std::string budget_origin() const;
  void EmptyCache();
  // Lets other GPUs reach this pool's memory, for libraries that borrow it and may copy it straight
  // to another GPU. Afterwards, backing pages costs a call for each GPU that can reach this one.
  void OpenToPeers();

  // For tests of recovery: grants `granted` more requests, and then refuses the next `refused`.
  void PlanRefusals(uint64_t granted, uint64_t refused);

  PoolStats stats() const;
  void ResetPeak();
  // Counts the bytes that a write had to copy because a lazy result still held the target's buffer.
  void CountCopyOnWrite(size_t bytes);
  std::string Report() const;
  // This pool's alone.
  PoolPicture OwnPicture() const;
  // The error for a request that is not the pool's, but would take room in its budget.
  OutOfMemory Refuse(size_t bytes, const BlockOwner& owner) const;

  // PoolRegistry attaches an observer to all of the process's pools.
  void Attach(PoolObserver& observer);
  void Detach(PoolObserver& observer);

  // Throws OutOfMemory unless the machine can hold `bytes` more outside the host's pool.
  static void AdmitOutsideBudget(size_t bytes, const BlockOwner& owner);

 private:
  friend class PoolRegistry;

  void* Grant(size_t bytes, Stream& stream, const BlockOwner* owner, MemoryKind kind,
              Refusal& refusal);
  void* GrantAfterReclaiming(size_t bytes, Stream& stream, const BlockOwner* owner, MemoryKind kind,
                             Refusal& refusal);
  // Asks the keeper to free its blocks. Returns false if there is no keeper.
  bool Reclaim(bool may_wait) const;
  PoolStats StatsWhileLocked() const;
  PoolPicture Picture() const;
  void Publish();
  void Announce(bool allocated, const Block& block, bool is_inherited = false);

  mutable PoolMutex<SpinningMutex> mutex_;
  Device& device_;
  const bool has_checker_;
  PoolStats counts_;
  std::vector<PoolObserver*> observers_;
  std::atomic<BlockKeeper*> keeper_{nullptr};
  std::atomic<bool (*)(const Pool&)> last_resort_{nullptr};
  std::string budget_origin_;
  bool budget_was_set_ = false;
  uint64_t refusals_start_ = 0;  // as a count of allocations
  uint64_t refusals_planned_ = 0;
  Heap heap_;
};

}  // namespace mxpool
