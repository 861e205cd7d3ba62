// One pass along a long axis, which feeds any number of sinks. A softmax's sums, top-k and rank are
// all sinks, so what needs several of them computes its input once.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/engine/expr/survey.h"
#include "ops/engine/plan/planner.h"
#include "ops/families/linear/product.h"

namespace mxpool {

// A range of the swept axis, across all of the other axes. Pieces come in order. A piece is one of
// the planner's blocks, or part of a block if the fused range begins or ends inside it.
struct Piece {
  Axis block;
  int64_t first;
  int64_t count;
  const std::byte* values;     // null for a fused piece
  const ProductTask* product;  // null unless the piece is fused

  int64_t end() const { return first + count; }
  bool ends_block() const { return end() == block.start + block.count; }
};

class Sweep {
 public:
  // Blocks start at multiples of `granule`. Lines that the input computes whole are one block.
  Sweep(const Expr& input, int axis, int64_t granule)
      : input_(input), axis_(axis), granule_(granule) {
    const bool is_last = axis == input.shape().rank() - 1;
    if (is_last && length() == input.bulk().whole_lines) granule_ = RoundUp(length(), granule);
  }

  // For these columns, sinks get the product's operands in place of its values. The input must suit
  // FusedProduct. The range shrinks to whole granules.
  Sweep& Fuse(const Axis& columns);
  // Caps the length of blocks, whatever the lease allows. `longest_block` must be a multiple of the
  // granule.
  Sweep& Limit(int64_t longest_block);

  int64_t length() const { return input_.shape()[axis_]; }
  int64_t granule() const { return granule_; }
  // The longest block, for sinks to size their scratch by.
  int64_t Block(Survey& survey) const {
    return std::min(survey.Block(length(), granule_), longest_block_);
  }
  int64_t Block(const Workspace& workspace) const {
    return std::min(workspace.BlockLength(length(), granule_), longest_block_);
  }

  // Needs and Run both ignore the swept axis of `region`.
  Scratch Needs(const Region& region, Survey& survey) const;
  // Calls each sink(piece, workspace) in turn, for each piece.
  template <typename... Sinks>
  void Run(const Region& region, Workspace workspace, Sinks&&... sinks) const {
    const int64_t step = Block(workspace);
    for (int64_t first = 0; first < length();) {
      CheckInterrupt();
      Workspace room = workspace;
      ProductTask product;
      const Piece piece = ReadPiece(region, first, step, product, room);
      (sinks(piece, room), ...);
      first = piece.end();
    }
  }

 private:
  Piece ReadPiece(const Region& region, int64_t first, int64_t step, ProductTask& product,
                  Workspace& workspace) const;

  const Expr& input_;
  int axis_;
  int64_t granule_;
  int64_t longest_block_ = INT64_MAX;
  int64_t fused_begin_ = 0;
  int64_t fused_end_ = 0;
};

}  // namespace mxpool
