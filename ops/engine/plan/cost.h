// Prices a read before it runs. From the consumer down, each step gets the boxes that the read
// needs from it, and a count of the elements that it would compute, tile by tile and block by
// block. If that count is well above the size of its boxes, the step is kept (stored) if it fits,
// and then reads its inputs only once. Boxes and counts both come from the primitives' Needs, so no
// primitive has a rule about being kept.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/engine/expr/survey.h"

namespace mxpool {

using NeedsOfTile = std::function<Scratch(const Region&, Survey&)>;

// How a consumer would go through its shape if nothing were kept.
struct Pass {
  const Expr* root;  // null for a consumer that reads a box of each input for each element
  const Shape& shape;
  const NeedsOfTile& needs;
  const Readers* readers;
  const Tiling& tiles;
  int64_t block_multiplier;
  bool cuts_inputs;
};

// A step that the read might compute more than once.
struct Step {
  size_t bytes() const;

  ExprPtr expr;
  std::vector<Region> boxes;
  double allowance = 0;  // the elements that it may compute before keeping it is cheaper
  // Passes are numbered from the consumer's, which is 0 and runs last.
  size_t pass = 0;       // the pass that stores the step; 0 if it is not to be kept
  size_t last_pass = 0;  // the last pass that reads the step
};

struct Price {
  std::vector<Step> steps;   // innermost first
  bool must_repeat = false;  // some step should be kept, and does not fit
};

Price PriceOf(const Pass& pass);

// The bytes of a device's budget that kept steps may take now.
size_t RoomToKeep(Context context);

}  // namespace mxpool
