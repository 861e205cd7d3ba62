#include "ops/core/planner.h"

namespace mxpool {
namespace {

// On the host, what one operator writes should still be in cache when the next reads it. On a GPU,
// a tile has to outlast the launches that it takes.
constexpr size_t kHostScratch = 4 * kMiB;
constexpr size_t kGpuScratch = 64 * kMiB;
// A lease leaves the rest of the budget to other readers, and to what is made meanwhile.
constexpr size_t kLeasesPerBudget = 4;

constexpr NamedOwner kScratchOwner("the scratch of a read");
constexpr NamedOwner kStagingOwner("pinned staging for copies to and from a GPU");

bool IsModest(Context context, Scratch scratch) {
  const auto within_share = [](Context where, size_t bytes) {
    return bytes == 0 || bytes <= Pool::Get(where).budget() / kLeasesPerBudget;
  };
  return scratch.FitsIn({context.is_gpu() ? kGpuScratch : kHostScratch, kGpuScratch}) &&
         within_share(context, scratch.local) && within_share(Context::Cpu(), scratch.staging);
}

}  // namespace

void Evaluate(const Expr& expr, const Region& region, std::byte* out, Workspace workspace) {
  const int64_t size = SizeOf(region);
  if (size == 0) return;
  CheckInterrupt();
  if (size == 1 || expr.Needs(region).FitsIn(workspace.room())) {
    expr.Write(region, out, workspace);
    return;
  }
  const Tiling halves(region, CeilDiv<int64_t>(size, 2));
  for (int64_t number = 0; number < halves.num_tiles(); ++number) {
    const Tile tile = halves[number];
    Evaluate(expr, tile.region, out + tile.offset * SizeOf(expr.dtype()), workspace);
  }
}

const std::byte* Read(const Expr& expr, const Region& region, Workspace& workspace) {
  if (const std::byte* values = expr.InPlace(region)) return values;
  std::byte* values = workspace.Take(expr.BytesOf(region));
  Evaluate(expr, region, values, workspace);
  return values;
}

Scratch NeedsToRead(const Expr& expr, const Region& region) {
  if (expr.InPlace(region) != nullptr) return {};
  return Scratch::Local(expr.BytesOf(region)) + expr.Needs(region);
}

Plan::Plan(const Expr& expr, size_t max_tile_bytes, const NeedsOfTile& needs)
    : stream_(&ComputeStream(expr.context())),
      tiles_(WholeRegion(expr.shape()),
             std::max<int64_t>(static_cast<int64_t>(max_tile_bytes / SizeOf(expr.dtype())), 1)) {
  while (tiles_.num_tiles() > 0) {
    const Tile largest = tiles_[0];
    if (Lease(expr.context(), needs(largest.region), largest.size == 1)) return;
    tiles_ = Tiling(WholeRegion(expr.shape()), CeilDiv<int64_t>(largest.size, 2));
  }
}

bool Plan::Lease(Context context, Scratch scratch, bool last_try) {
  if (!last_try && !IsModest(context, scratch)) return false;
  const auto take = [&](Context where, size_t bytes, const BlockOwner& owner, Allocation& block) {
    if (bytes > 0) block = (last_try ? Allocate : TryAllocate)(where, bytes, owner);
    return bytes == 0 || block != nullptr;
  };
  if (take(context.is_gpu() ? context : Context::Cpu(), scratch.local, kScratchOwner, local_) &&
      take(Context::Pinned(), scratch.staging, kStagingOwner, staging_)) {
    leased_ = scratch;
    return true;
  }
  local_.reset();
  return false;
}

}  // namespace mxpool
