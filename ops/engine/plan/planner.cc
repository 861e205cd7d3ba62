#include "ops/engine/plan/planner.h"

#include <algorithm>
#include <utility>

#include "ops/engine/plan/boxes.h"
#include "ops/engine/region/copy.h"
#include "storage/base/stack.h"

namespace mxpool {
namespace {

// A lease takes at most a quarter of the budget. The rest is for other readers, and for arrays made
// meanwhile.
constexpr size_t kLeasesPerBudget = 4;

constexpr NamedOwner kScratchOwner("the scratch of a read");
constexpr NamedOwner kStagingOwner("pinned staging for copies to and from a GPU");

// An input that has to be evaluated piece by piece gets the room divided by this.
constexpr size_t kLimitsPerRoom = 4;

// A read with fewer operations is not priced, since pricing would take about as long as the read.
constexpr double kWorthPricing = 1 << 18;

constexpr double kLargeRead = 1 << 26;

thread_local double arithmetic_done = 0;
thread_local int refusals_to_crawl = 0;

Scratch ShareOfBudgets(Context context) {
  const size_t host = Pool::Get(Context::Cpu()).budget();
  return Scratch{context.is_gpu() ? Pool::Get(context).budget() : host, host} / kLeasesPerBudget;
}

// If every tile repeats a step that cannot be kept, having fewer tiles matters more than staying in
// cache.
Scratch SizeForSpeed(Context context, bool repeats) {
  return {context.is_gpu() || repeats ? Plan::kGpuScratch : Plan::kHostScratch, Plan::kGpuScratch};
}

// Bounds the time between two checks for Ctrl-C.
int64_t MaxBlockMultiplier(Context context) {
  return context.is_gpu() ? Blocks::kMaxMultiplier : 1 << 14;
}

Kept* KeptOf(const Workspace& workspace) {
  return workspace.memo() != nullptr ? workspace.memo()->kept() : nullptr;
}

const Survey::KeptSteps* StoredOf(const Workspace& workspace) {
  const Kept* kept = KeptOf(workspace);
  return kept != nullptr ? &kept->stored() : nullptr;
}

int64_t ElementsIn(size_t bytes, const Expr& expr) {
  return static_cast<int64_t>(bytes / SizeOf(expr.dtype()));
}

Tiling Halves(const Region& region) { return {region, CeilDiv<int64_t>(SizeOf(region), 2)}; }

// Whether halving the region shrinks its scratch. It does not if every part reads the same input,
// as every row reads a layer's weight. Halving would then only read that input more often, so the
// input has to be cut instead.
bool HalvingHelps(const Region& region, Context context, const NeedsOfTile& needs,
                  const Survey::KeptSteps* stored, const Readers* readers) {
  const auto total = [&](const Region& part) {
    Survey survey(1, std::nullopt, stored, readers);
    Scratch scratch = needs(part, survey);
    scratch += Memo::Needs(survey, context);
    return static_cast<double>(scratch.local) + static_cast<double>(scratch.staging);
  };
  return SizeOf(region) > 1 && total(Halves(region)[0].region) < 0.8 * total(region);
}

// Shortens the workspace's blocks until the region's scratch fits. Returns false if even the
// shortest blocks do not fit.
bool MakeFit(const Expr& expr, const Region& region, Workspace& workspace,
             std::optional<Scratch> scratch_limit) {
  for (;;) {
    Survey survey(workspace.block_multiplier(), scratch_limit, StoredOf(workspace),
                  workspace.readers());
    if (expr.Needs(region, survey).FitsIn(workspace.room())) {
      if (workspace.memo() != nullptr && !scratch_limit) workspace.memo()->Note(survey);
      return true;
    }
    const int64_t block_multiplier =
        std::min(workspace.block_multiplier(), survey.useful_multiplier());
    if (block_multiplier == 1) return false;
    workspace.set_block_multiplier(block_multiplier / 2);
  }
}

void Write(const Expr& expr, const Region& region, std::byte* out, const Workspace& workspace) {
  CountArithmetic(Volume(region) * expr.bulk().own_arithmetic);
  expr.Write(region, out, workspace);
}

void Compute(const Expr& expr, const Region& region, std::byte* out, Workspace workspace) {
  CheckInterrupt();
  CheckStack();
  Workspace limited = workspace;
  if (MakeFit(expr, region, workspace, std::nullopt)) return Write(expr, region, out, workspace);
  const auto needs = [&](const Region& part, Survey& survey) { return expr.Needs(part, survey); };
  if (!HalvingHelps(region, expr.context(), needs, StoredOf(workspace), workspace.readers()) &&
      MakeFit(expr, region, limited, workspace.room() / kLimitsPerRoom)) {
    return Write(expr, region, out, limited);
  }
  if (SizeOf(region) == 1) return Write(expr, region, out, workspace);
  const Tiling halves = Halves(region);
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
  if (Kept* kept = KeptOf(workspace)) {
    const auto recall = [&] { return kept->Recall(expr, region, out, workspace.stream()); };
    if (recall() || (kept->Charge(expr, region) && recall())) return;
  }
  Compute(expr, region, out, workspace);
  if (memo != nullptr) memo->Remember(expr, region, out, workspace.stream());
}

double ArithmeticDone() { return arithmetic_done; }
void CountArithmetic(double operations) { arithmetic_done += operations; }

const std::byte* Read(const Expr& expr, const Region& region, Workspace& workspace) {
  if (const std::byte* values = expr.InPlace(region)) return values;
  if (const Kept* kept = KeptOf(workspace)) {
    if (const std::byte* values = kept->InPlace(expr, region)) return values;
  }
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

RefuseToCrawl::RefuseToCrawl() { ++refusals_to_crawl; }
RefuseToCrawl::~RefuseToCrawl() { --refusals_to_crawl; }

bool RefuseToCrawl::Applies(size_t bytes, double operations) {
  return refusals_to_crawl > 0 && bytes <= kLeastRoom && operations >= kLargeRead;
}

Plan::Plan(Context context) : context_(context), stream_(&ComputeStream(context)) {}

Plan::Plan(Context context, const Shape& shape, int64_t max_tile_size, const NeedsOfTile& needs)
    : Plan(context) {
  Prepare(nullptr, shape, max_tile_size, needs);
}

Plan::Plan(const Expr& expr, size_t max_tile_bytes, const NeedsOfTile& needs)
    : Plan(expr.context()) {
  expr.CheckFiles();
  Prepare(&expr, expr.shape(), ElementsIn(max_tile_bytes, expr), needs);
}

Plan::Plan(const Expr& step, const Region& box, Kept& kept) : Plan(step.context()) {
  kept_ = &kept;
  stored_ = &kept.stored();
  readers_ = kept.readers();
  takes_larger_tiles_ = kept.must_repeat();
  ChooseTiles(
      ShapeOf(box), ElementsIn(kLargestTile, step),
      [&](const Region& tile, Survey& survey) { return step.Needs(Compose(box, tile), survey); });
}

Plan::Forecast Plan::Foresee(const Expr& expr) {
  const NeedsOfTile needs = [&](const Region& tile, Survey& survey) {
    return expr.Needs(tile, survey);
  };
  Plan plan(expr.context());
  plan.is_forecast_ = true;
  plan.CountReaders(&expr, expr.shape(), needs);
  plan.ChooseTiles(expr.shape(), ElementsIn(kLargestTile, expr), needs);
  Price price = plan.PriceOfTiles(&expr, expr.shape(), needs);
  Survey::KeptSteps stored;
  for (const Step& step : price.steps) {
    if (step.pass > 0) stored[step.expr.get()] = step.bytes() == step.expr->bytes();
  }
  plan.stored_ = &stored;
  plan.takes_larger_tiles_ = price.must_repeat;
  plan.ChooseTiles(expr.shape(), ElementsIn(kLargestTile, expr), needs);
  return {std::move(price), plan.lease_, plan.tiles_.num_tiles()};
}

void Plan::Prepare(const Expr* root, const Shape& shape, int64_t max_tile_size,
                   const NeedsOfTile& needs) {
  CountReaders(root, shape, needs);
  ChooseTiles(shape, max_tile_size, needs);
  if (arithmetic_ < kWorthPricing) return;
  local_.reset();
  staging_.reset();
  own_kept_ = std::make_unique<Kept>(PriceOfTiles(root, shape, needs), readers_);
  kept_ = own_kept_.get();
  stored_ = &kept_->stored();
  kept_->StoreChosen();
  takes_larger_tiles_ = kept_->must_repeat();
  try {
    ChooseTiles(shape, max_tile_size, needs);
  } catch (const OutOfMemory&) {
    if (!kept_->GiveUp()) throw;
    ChooseTiles(shape, max_tile_size, needs);
  }
}

void Plan::CountReaders(const Expr* root, const Shape& shape, const NeedsOfTile& needs) {
  if (root != nullptr) return own_readers_.AddUnder(*root);
  if (shape.size() == 0) return;
  const auto ask = [&](Survey& survey) { needs(Tiling(WholeRegion(shape), 1)[0].region, survey); };
  for (const TracedRead& read : Survey::Trace(1, nullptr, ask)) own_readers_.Add(read.expr);
}

Price Plan::PriceOfTiles(const Expr* root, const Shape& shape, const NeedsOfTile& needs) const {
  if (arithmetic_ < kWorthPricing) return {};
  return PriceOf({root, shape, needs, readers_, tiles_, block_multiplier_, cuts_inputs_});
}

void Plan::ChooseTiles(const Shape& shape, int64_t max_tile_size, const NeedsOfTile& needs) {
  tiles_ = Tiling(WholeRegion(shape), std::max<int64_t>(max_tile_size, 1));
  floor_ = {};
  bool knows_floor = false;
  while (tiles_.num_tiles() > 0) {
    const Tile largest = tiles_[0];
    if (LeaseFor(largest.region, needs, std::nullopt)) return;
    if (!HalvingHelps(largest.region, context_, needs, stored_, readers_)) {
      if (LeaseWithLimit(largest.region, needs)) return;
      if (!std::exchange(knows_floor, true) && RaiseFloor(shape, needs)) continue;
    }
    tiles_ = Tiling(WholeRegion(shape), CeilDiv<int64_t>(largest.size, 2));
  }
}

// Without this, a step that reads a large block whole would be repeated for every element.
bool Plan::RaiseFloor(const Shape& shape, const NeedsOfTile& needs) {
  Survey survey(1, Scratch{}, stored_, readers_);
  const Scratch least = needs(Tiling(WholeRegion(shape), 1)[0].region, survey);
  const Scratch modest =
      SizeForSpeed(context_, takes_larger_tiles_).AtMost(ShareOfBudgets(context_));
  if (least.FitsIn(modest / 2)) return false;
  floor_ = least;
  return true;
}

bool Plan::IsModest(Scratch room, const Survey& survey) const {
  const Scratch shared = Memo::Needs(survey, context_);
  const Scratch lease = room + shared;
  const Scratch quick = SizeForSpeed(context_, takes_larger_tiles_) + survey.for_threads();
  return lease.FitsIn({}) ||
         (room.FitsIn(floor_ + quick) && shared.FitsIn({kGpuScratch, kGpuScratch}) &&
          lease.FitsIn(floor_ + ShareOfBudgets(context_)));
}

bool Plan::LeaseFor(const Region& tile, const NeedsOfTile& needs,
                    std::optional<Scratch> scratch_limit) {
  Survey tight(1, scratch_limit, stored_, readers_);
  const Scratch least = needs(tile, tight);
  if (!IsModest(least, tight)) return false;
  for (int64_t block_multiplier = std::min(tight.useful_multiplier(), MaxBlockMultiplier(context_));
       block_multiplier > 1; block_multiplier /= 2) {
    Survey survey(block_multiplier, scratch_limit, stored_, readers_);
    const Scratch room = needs(tile, survey);
    if (IsModest(room, survey) && Lease(room, survey, false)) return true;
  }
  return Lease(least, tight, false);
}

// For a tile of one element, the scratch limit is halved until a lease is granted. If even a limit
// of zero is refused, this throws.
bool Plan::LeaseWithLimit(const Region& tile, const NeedsOfTile& needs) {
  Scratch scratch_limit =
      SizeForSpeed(context_, takes_larger_tiles_).AtMost(ShareOfBudgets(context_)) / kLimitsPerRoom;
  if (LeaseFor(tile, needs, scratch_limit)) return true;
  if (SizeOf(tile) > 1) return false;
  for (;; scratch_limit = scratch_limit / 2) {
    Survey survey(1, scratch_limit, stored_, readers_);
    const Scratch room = needs(tile, survey);
    if (Lease(room, survey, scratch_limit.FitsIn({}))) return true;
  }
}

bool Plan::Lease(Scratch room, const Survey& survey, bool last_try) {
  const double operations =
      survey.arithmetic() * static_cast<double>(tiles_.num_tiles()) *
      static_cast<double>(CeilDiv(survey.useful_multiplier(), survey.block_multiplier()));
  const auto take = [&](Context where, size_t bytes, const BlockOwner& owner, Allocation& block) {
    if (is_forecast_) return true;
    if (bytes > 0 && RefuseToCrawl::Applies(bytes, operations))
      Allocate(where, RefuseToCrawl::kLeastRoom, owner).reset();
    if (bytes > 0) block = (last_try ? Allocate : TryAllocate)(where, bytes, owner);
    return bytes == 0 || block != nullptr;
  };
  const Scratch shared = Memo::Needs(survey, context_);
  const Scratch lease = room + shared;
  memo_.reset();
  local_.reset();
  staging_.reset();
  if (!take(context_.is_gpu() ? context_ : Context::Cpu(), lease.local, kScratchOwner, local_) ||
      !take(Context::Pinned(), lease.staging, kStagingOwner, staging_)) {
    local_.reset();
    return false;
  }
  room_ = room;
  block_multiplier_ = survey.block_multiplier();
  lease_ = lease;
  cuts_inputs_ = survey.scratch_limit().has_value();
  arithmetic_ = operations;
  if (!survey.shared().empty() || kept_ != nullptr) {
    memo_ = std::make_unique<Memo>(context_, local_.get(), staging_.get(), lease, shared, kept_);
    memo_->Note(survey);
  }
  return true;
}

}  // namespace mxpool
