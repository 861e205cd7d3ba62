#include "ops/core/planner.h"

#include "ops/core/copy.h"

namespace mxpool {
namespace {

// A lease leaves the rest of the budget to other readers, and to what is made meanwhile.
constexpr size_t kLeasesPerBudget = 4;

constexpr NamedOwner kScratchOwner("the scratch of a read");
constexpr NamedOwner kStagingOwner("pinned staging for copies to and from a GPU");

bool IsModest(Context context, Scratch room, const Survey& survey) {
  const auto within_share = [](Context where, size_t bytes) {
    return bytes == 0 || bytes <= Pool::Get(where).budget() / kLeasesPerBudget;
  };
  const Scratch kept = Memo::Needs(survey, context);
  const size_t cache = context.is_gpu() ? Plan::kGpuScratch : Plan::kHostScratch;
  return room.FitsIn({cache, Plan::kGpuScratch}) &&
         kept.FitsIn({Plan::kGpuScratch, Plan::kGpuScratch}) &&
         within_share(context, (room + kept).local) &&
         within_share(Context::Cpu(), (room + kept).staging);
}

// Shortens the workspace's blocks until the region fits. False if it does not even then.
bool MakeFit(const Expr& expr, const Region& region, Workspace& workspace) {
  for (;;) {
    Survey survey(workspace.stretch());
    if (expr.Needs(region, survey).FitsIn(workspace.room())) {
      if (workspace.memo() != nullptr) workspace.memo()->Note(survey);
      return true;
    }
    const int64_t stretch = std::min(workspace.stretch(), survey.useful_stretch());
    if (stretch == 1) return false;
    workspace.set_stretch(stretch / 2);
  }
}

void Compute(const Expr& expr, const Region& region, std::byte* out, Workspace workspace) {
  CheckInterrupt();
  const int64_t size = SizeOf(region);
  if (MakeFit(expr, region, workspace) || size == 1) return expr.Write(region, out, workspace);
  const Tiling halves(region, CeilDiv<int64_t>(size, 2));
  for (int64_t number = 0; number < halves.num_tiles(); ++number) {
    const Tile tile = halves[number];
    Compute(expr, tile.region, out + tile.offset * SizeOf(expr.dtype()), workspace);
  }
}

}  // namespace

void Evaluate(const Expr& expr, const Region& region, std::byte* out, Workspace workspace) {
  if (SizeOf(region) == 0) return;
  Memo* memo = workspace.memo();
  if (memo != nullptr && memo->Recall(expr, region, out, workspace.stream())) return;
  Compute(expr, region, out, workspace);
  if (memo != nullptr) memo->Remember(expr, region, out, workspace.stream());
}

const std::byte* Read(const Expr& expr, const Region& region, Workspace& workspace) {
  if (const std::byte* values = expr.InPlace(region)) return values;
  std::byte* values = workspace.Take(expr.BytesOf(region));
  Evaluate(expr, region, values, workspace);
  return values;
}

void EvaluateInto(const Expr& expr, const Region& region, std::byte* array, const Shape& whole,
                  const Region& place, Workspace workspace) {
  if (const std::optional<int64_t> offset = ContiguousOffset(whole, place)) {
    return Evaluate(expr, region, array + *offset * SizeOf(expr.dtype()), workspace);
  }
  const std::byte* values = Read(expr, region, workspace);
  Scatter(workspace.stream(), expr.dtype(), values, array, whole, place);
}

Axis OnHost(Axis axis, Workspace& workspace) {
  if (axis.list == nullptr || !workspace.stream().on_gpu()) return axis;
  auto* list = workspace.TakeStaging<int64_t>(axis.count);
  workspace.stream().Download(list, axis.list, axis.count * sizeof(int64_t));
  axis.list = list;
  return axis;
}

Plan::Plan(Context context, const Shape& shape, int64_t max_tile_size, const NeedsOfTile& needs)
    : context_(context),
      stream_(&ComputeStream(context)),
      tiles_(WholeRegion(shape), std::max<int64_t>(max_tile_size, 1)) {
  while (tiles_.num_tiles() > 0) {
    const Tile largest = tiles_[0];
    if (LeaseFor(largest, needs)) return;
    tiles_ = Tiling(WholeRegion(shape), CeilDiv<int64_t>(largest.size, 2));
  }
}

Plan::Plan(const Expr& expr, size_t max_tile_bytes, const NeedsOfTile& needs)
    : Plan(expr.context(), expr.shape(),
           static_cast<int64_t>(max_tile_bytes / SizeOf(expr.dtype())), needs) {}

bool Plan::LeaseFor(const Tile& largest, const NeedsOfTile& needs) {
  Survey tight(1);
  const Scratch least = needs(largest.region, tight);
  const bool last_try = largest.size == 1;
  if (!last_try && !IsModest(context_, least, tight)) return false;
  for (int64_t stretch = tight.useful_stretch(); stretch > 1; stretch /= 2) {
    Survey survey(stretch);
    const Scratch room = needs(largest.region, survey);
    if (IsModest(context_, room, survey) && Lease(room, survey, false)) return true;
  }
  return Lease(least, tight, last_try);
}

bool Plan::Lease(Scratch room, const Survey& survey, bool last_try) {
  const auto take = [&](Context where, size_t bytes, const BlockOwner& owner, Allocation& block) {
    if (bytes > 0) block = (last_try ? Allocate : TryAllocate)(where, bytes, owner);
    return bytes == 0 || block != nullptr;
  };
  const Scratch kept = Memo::Needs(survey, context_);
  const Scratch lease = room + kept;
  if (!take(context_.is_gpu() ? context_ : Context::Cpu(), lease.local, kScratchOwner, local_) ||
      !take(Context::Pinned(), lease.staging, kStagingOwner, staging_)) {
    local_.reset();
    return false;
  }
  room_ = room;
  stretch_ = survey.stretch();
  if (!survey.kept().empty()) {
    memo_ = std::make_unique<Memo>(context_, local_.get(), staging_.get(), lease, kept);
    memo_->Note(survey);
  }
  return true;
}

}  // namespace mxpool
