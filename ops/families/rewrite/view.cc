#include "ops/families/rewrite/view.h"

#include "ops/families/embedding/take.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"

namespace mxpool {
namespace {

bool RegroupsRows(const Expr& expr) {
  return expr.Is<ReshapeOp>() && LastAxis(expr) >= 0 && LastAxis(expr.input()) >= 0 &&
         expr.shape().back() == expr.input().shape().back();
}

bool TakesColumns(const Expr& expr) {
  const auto* take = expr.As<TakeOp>();
  return take != nullptr && take->axis == LastAxis(expr.input());
}

}  // namespace

std::optional<View> View::Of(const Expr& expr) {
  const bool is_lookup = expr.Is<TakeOp>() && (!TakesColumns(expr) || LastAxis(expr.input(1)) == 0);
  if (is_lookup || expr.Is<SliceOp>() || RegroupsRows(expr)) return View(expr);
  return std::nullopt;
}

bool View::chooses_rows() const {
  const auto* slice = node_->As<SliceOp>();
  if (slice == nullptr) return !TakesColumns(*node_);
  for (int axis = 0; axis < LastAxis(*node_); ++axis) {
    if (!slice->ranges[axis].Covers(node_->input().shape()[axis])) return true;
  }
  return false;
}

bool View::chooses_columns() const {
  const auto* slice = node_->As<SliceOp>();
  if (slice == nullptr) return TakesColumns(*node_);
  return !slice->ranges.back().Covers(node_->input().shape().back());
}

bool View::repeats_rows() const { return node_->Is<TakeOp>() && chooses_rows(); }

ExprPtr View::Rows(const ExprPtr& other) const {
  if (!chooses_rows()) return other;
  const int64_t columns = other->shape().back();
  if (const auto* slice = node_->As<SliceOp>())
    return Slice(other, WithLast(slice->ranges, Axis::Whole(columns)));
  if (const auto* take = node_->As<TakeOp>())
    return Take(node_->origin(), other, take->axis, node_->inputs()[1]);
  return Reshape(other, node_->shape().With(LastAxis(*node_), columns));
}

ExprPtr View::Columns(const ExprPtr& other, int axis) const {
  if (!chooses_columns()) return other;
  if (const auto* slice = node_->As<SliceOp>())
    return Slice(other, With(WholeRegion(other->shape()), axis, slice->ranges.back()));
  return Take(node_->origin(), other, axis, node_->inputs()[1]);
}

ExprPtr View::Both(const ExprPtr& other) const { return Rows(Columns(other, LastAxis(*other))); }

ExprPtr SharedRow(const ExprPtr& expr) {
  const ExprPtr& row = expr->Is<BroadcastOp>() ? expr->inputs()[0] : expr;
  const int64_t length = expr->shape().back();
  return row->shape().size() == length && row->shape().back() == length ? Reshape(row, {length})
                                                                        : nullptr;
}

ExprPtr SharedColumn(const Expr& expr) {
  if (!expr.Is<BroadcastOp>() || expr.input().shape().back() != 1) return nullptr;
  return Broadcast(expr.inputs()[0], expr.shape().With(LastAxis(expr), 1));
}

ExprPtr WithoutRegrouping(const ExprPtr& expr) {
  return RegroupsRows(*expr) ? expr->inputs()[0] : expr;
}

}  // namespace mxpool
