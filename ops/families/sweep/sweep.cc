#include "ops/families/sweep/sweep.h"

namespace mxpool {

Sweep& Sweep::Fuse(const Axis& columns) {
  const int64_t end = columns.start + columns.count;
  fused_end_ = end == length() ? end : RoundDown(end, granule_);
  fused_begin_ = std::min(RoundUp(columns.start, granule_), fused_end_);
  return *this;
}

Sweep& Sweep::Limit(int64_t longest_block) {
  longest_block_ = longest_block;
  return *this;
}

Scratch Sweep::Needs(const Region& region, Survey& survey) const {
  const auto first = [&, block = Block(survey)](int64_t count) {
    return With(region, axis_, Axis::Whole(std::min(count, block)));
  };
  Scratch needs;
  if (const int64_t unfused = std::max(fused_begin_, length() - fused_end_); unfused > 0)
    needs = survey.ToRead(input_, first(unfused));
  if (const int64_t fused = fused_end_ - fused_begin_; fused > 0)
    needs = needs.Max(FusedProduct::Needs(input_, first(fused), survey));
  return needs;
}

Piece Sweep::ReadPiece(const Region& region, int64_t first, int64_t step, ProductTask& product,
                       Workspace& workspace) const {
  const int64_t start = RoundDown(first, step);
  const Axis block{start, 1, std::min(step, length() - start)};
  const bool is_fused = first >= fused_begin_ && first < fused_end_;
  const int64_t edge = first < fused_begin_ ? fused_begin_ : is_fused ? fused_end_ : length();
  const int64_t count = std::min(edge, start + block.count) - first;
  const Region part = With(region, axis_, {first, 1, count});
  if (!is_fused) return {block, first, count, Read(input_, part, workspace), nullptr};
  product = FusedProduct::Task(input_, part, workspace);
  return {block, first, count, nullptr, &product};
}

}  // namespace mxpool
