// Another library's kernel, run on the tiles of an expression.
#pragma once

#include <functional>
#include <vector>

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// The inputs have the output's rank. A tile takes all of an input's axis if that is one of the
// whole axes or has another length than the output's, and otherwise the tile's own part of it.
struct ForeignOp {
  static const Kind kKind;
  int64_t kernel;      // its number with the runner
  int64_t whole_axes;  // a bit for each

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("kernel", kernel);
    visit("whole_axes", whole_axes);
  }
};

// It is called on the reading thread while the device is idle, and must leave the device idle. The
// arrays last only for the call, and the last of them is the output.
using ForeignRunner = std::function<void(int64_t kernel, const std::vector<DenseArray>& tiles)>;
MXPOOL_API void SetForeignRunner(ForeignRunner runner);

MXPOOL_API ExprPtr Foreign(const NodeSpec& node, ForeignOp op);

// Hands over all the values in tiles, each once and in no set order. A tile lasts only for the
// call, which is made as the runner's is.
using TileVisitor = std::function<void(const Region& region, const DenseArray& values)>;
MXPOOL_API void VisitTiles(const ExprPtr& expr, const TileVisitor& visit);

}  // namespace mxpool
