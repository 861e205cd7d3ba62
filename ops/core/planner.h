// Chooses tiles, leases their scratch, and evaluates expressions within it.
#pragma once

#include <functional>

#include "ops/core/expr.h"
#include "ops/core/interrupt.h"
#include "storage/pool/allocation.h"

namespace mxpool {

// Writes a region to `out`, in smaller pieces if the workspace is short.
void Evaluate(const Expr& expr, const Region& region, std::byte* out, Workspace workspace);

// A region's values where they lie, or else computed into scratch that is taken from `workspace`.
const std::byte* Read(const Expr& expr, const Region& region, Workspace& workspace);
Scratch NeedsToRead(const Expr& expr, const Region& region);

// The tiles of one pass over an expression, and the one lease that serves them all. Tiles are
// halved until their scratch suits the caches and the pool grants it, down to a single element.
class Plan {
 public:
  // Only bounds the time between two checks for Ctrl-C.
  static constexpr size_t kLargestTile = 256 * kMiB;

  using NeedsOfTile = std::function<Scratch(const Region&)>;
  Plan(const Expr& expr, size_t max_tile_bytes, const NeedsOfTile& needs);

  const Tiling& tiles() const { return tiles_; }
  Workspace workspace() const { return {*stream_, local_.get(), staging_.get(), leased_}; }

  template <typename Visit>
  void ForEachTile(const Visit& visit) const {
    for (int64_t number = 0; number < tiles_.num_tiles(); ++number) {
      CheckInterrupt();
      visit(tiles_[number], workspace());
    }
  }

 private:
  bool Lease(Context context, Scratch scratch, bool last_try);

  Stream* stream_;
  Tiling tiles_;
  Scratch leased_;
  Allocation local_;
  Allocation staging_;
};

}  // namespace mxpool
