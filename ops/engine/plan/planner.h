// Chooses tiles, leases their scratch, and evaluates expressions within it.
#pragma once

#include <functional>
#include <memory>

#include "ops/engine/expr/readers.h"
#include "ops/engine/plan/interrupt.h"
#include "ops/engine/plan/kept.h"
#include "ops/engine/plan/memo.h"
#include "ops/engine/plan/uploader.h"
#include "storage/pool/allocation.h"

namespace mxpool {

// Writes a region to `out`, in smaller pieces if the workspace is short.
void Evaluate(const Expr& expr, const Region& region, std::byte* out, Workspace workspace);

// The operations that this thread's reads have done, by Bulk::own_arithmetic. For tests.
MXPOOL_API double ArithmeticDone();
// For steps that are computed inside another's kernel, and so not by Evaluate.
void CountArithmetic(double operations);

// Returns a region's values in place if possible, or else computes them into scratch taken from
// `workspace`.
const std::byte* Read(const Expr& expr, const Region& region, Workspace& workspace);

// Writes a region to `place` in an array of shape `whole`. Goes through scratch if `place` is not
// contiguous.
void EvaluateInto(const Expr& expr, const Region& region, std::byte* array, const Shape& whole,
                  const Region& place, Workspace workspace);

// Returns the axis with its list, if any, readable by the host. On a GPU the list is downloaded
// into staging memory.
Axis OnHost(Axis axis, Workspace& workspace);

// Calls visit(first, count, workspace) for the blocks of a long axis, in order. They start at
// multiples of `granule`, and are as long as the lease allows: Survey::Block says how long.
template <typename Visit>
void ForEachBlock(int64_t length, int64_t granule, Workspace workspace, const Visit& visit) {
  const int64_t block = workspace.BlockLength(length, granule);
  for (int64_t first = 0; first < length; first += block) {
    CheckInterrupt();
    visit(first, std::min(block, length - first), workspace);
  }
}

// A read finishes in any room, by ever smaller tiles. While one of these lives, a large read by
// this thread is refused instead if it cannot have kLeastRoom, since it would take many times as
// long. For training, which would go on at that pace for every step.
class RefuseToCrawl {
 public:
  static constexpr size_t kLeastRoom = 512 * kKiB;
  // Whether a refusal of `bytes` must end a read of this many operations.
  static bool Applies(size_t bytes, double operations);

  RefuseToCrawl();
  RefuseToCrawl(const RefuseToCrawl&) = delete;
  RefuseToCrawl& operator=(const RefuseToCrawl&) = delete;
  ~RefuseToCrawl();
};

// The tiles of one pass over an expression, and the one lease of scratch that serves them all.
// Tiles are halved, down to a single element, until their scratch suits the caches and the pool
// grants it. Where halving does not help, the inputs get a scratch limit and are cut instead. Then
// the blocks within a tile are lengthened for as long as the scratch stays within those bounds. If
// the tiles would repeat costly steps, the plan first stores those steps (cost.h), and chooses its
// tiles again.
class Plan {
 public:
  // This limit exists only to bound the time between two checks for Ctrl-C.
  static constexpr size_t kLargestTile = 256 * kMiB;
  // The most scratch that a tile should take. On the host, what one operator writes should still be
  // in cache when the next reads it. On a GPU, a tile's work must take longer than launching its
  // kernels.
  static constexpr size_t kHostScratch = 4 * kMiB;
  static constexpr size_t kGpuScratch = 64 * kMiB;

  struct Forecast {
    Price price;
    Scratch scratch;
    int64_t tiles;
  };
  // What a read of the whole expression would do under the present budget.
  static Forecast Foresee(const Expr& expr);

  using NeedsOfTile = mxpool::NeedsOfTile;
  Plan(Context context, const Shape& shape, int64_t max_tile_size, const NeedsOfTile& needs);
  Plan(const Expr& expr, size_t max_tile_bytes, const NeedsOfTile& needs);
  // For the pass that stores a box of a step, within a read that has been priced.
  Plan(const Expr& step, const Region& box, Kept& kept);

  const Tiling& tiles() const { return tiles_; }
  Uploader& uploader() const { return uploader_; }
  // Every pass starts here, so this is where it is ordered after other libraries' work.
  Workspace workspace() const {
    stream_->WaitForSharers();
    return {*stream_,          local_.get(), staging_.get(), room_,
            block_multiplier_, memo_.get(),  readers_,       &uploader()};
  }

  template <typename Visit>
  void ForEachTile(const Visit& visit) const {
    for (int64_t number = 0; number < tiles_.num_tiles(); ++number) {
      CheckInterrupt();
      visit(tiles_[number], workspace());
    }
  }

 private:
  explicit Plan(Context context);

  void Prepare(const Expr* root, const Shape& shape, int64_t max_tile_size,
               const NeedsOfTile& needs);
  void CountReaders(const Expr* root, const Shape& shape, const NeedsOfTile& needs);
  void ChooseTiles(const Shape& shape, int64_t max_tile_size, const NeedsOfTile& needs);
  Price PriceOfTiles(const Expr* root, const Shape& shape, const NeedsOfTile& needs) const;
  bool RaiseFloor(const Shape& shape, const NeedsOfTile& needs);
  bool IsModest(Scratch room, const Survey& survey) const;
  bool LeaseFor(const Region& tile, const NeedsOfTile& needs, std::optional<Scratch> scratch_limit);
  bool LeaseWithLimit(const Region& tile, const NeedsOfTile& needs);
  bool Lease(Scratch room, const Survey& survey, bool last_try);

  Context context_;
  Stream* stream_;
  Tiling tiles_{{}, 1};
  Scratch room_;
  Scratch lease_;
  Scratch floor_;  // what even one element needs, if that is much. No choice of tiles can save it
  int64_t block_multiplier_ = 1;
  double arithmetic_ = 0;  // the estimated operations of the costly steps, over all tiles
  bool cuts_inputs_ = false;
  bool takes_larger_tiles_ = false;
  bool is_forecast_ = false;
  Readers own_readers_;
  const Readers* readers_ = &own_readers_;
  std::unique_ptr<Kept> own_kept_;
  Kept* kept_ = nullptr;
  const Survey::KeptSteps* stored_ = nullptr;
  Allocation local_;
  Allocation staging_;
  std::unique_ptr<Memo> memo_;
  mutable Uploader uploader_{*stream_};  // like the scratch, it changes in a const Plan
};

}  // namespace mxpool
