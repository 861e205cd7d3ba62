#include "ops/families/sparse/row_sparse_expr.h"

#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

void GatherSlots(const DenseArray& values, const int64_t* slots, const Region& region,
                 std::byte* out, Stream& stream) {
  // With no row stored there is no buffer, and every slot is absent.
  Gather(stream, values.dtype(), values.data() != nullptr ? values.data() : out, values.shape(),
         With(region, 0, Axis::Listed(slots, region[0].count)), out);
}

}  // namespace

const Kind RowSparseOp::kKind = Register<RowSparseExpr>("row_sparse", "tostype");
const Kind PatchedRowsOp::kKind = Register<PatchedRowsExpr>("patched_rows", "tostype");

RowSparseExpr::RowSparseExpr(const NodeSpec& node, RowSparseOp op) : Primitive(node, op) {
  if (StoredInput(*this, 0).shape() == shape()) return;
  const DenseArray& rows = StoredInput(*this, 1);
  index_.emplace(rows.is_aligned() ? rows : Materialize(inputs()[1], context()));
}

void RowSparseExpr::Find(Stream& stream, const Axis& wanted, int64_t* slots) const {
  if (index_) return index_->Find(stream, wanted, slots);
  Gather(stream, DType::kInt64, StoredInput(*this, 1).data(), input(1).shape(), {wanted},
         reinterpret_cast<std::byte*>(slots));
}

Scratch RowSparseExpr::Needs(const Region& region, Survey& /*survey*/) const {
  return Scratch::Local(index_ ? region[0].count * sizeof(int64_t) : 0);
}

void RowSparseExpr::Write(const Region& region, std::byte* out, Workspace workspace) const {
  if (!index_) return input().Write(region, out, workspace);
  auto* slots = workspace.Take<int64_t>(region[0].count);
  index_->Find(workspace.stream(), region[0], slots);
  GatherSlots(StoredInput(*this, 0), slots, region, out, workspace.stream());
}

const std::byte* RowSparseExpr::InPlace(const Region& region) const {
  return index_ ? nullptr : input().InPlace(region);
}

void RowSparseExpr::MarkZeroRows(int64_t* rows, int64_t count) const {
  for (int64_t i = 0; i < count && index_; ++i) {
    if (!index_->StoresOnHost(rows[i])) rows[i] = kAbsent;
  }
}

PatchedRowsExpr::PatchedRowsExpr(const NodeSpec& node, PatchedRowsOp op)
    : Primitive(node, op), index_(StoredInput(*this, 2), input(2).shape().size()) {}

PatchedRowsExpr::PatchedRowsExpr(const NodeSpec& node, RowIndex index, Room room)
    : Primitive(node, {}), index_(std::move(index)), room_(std::move(room)) {}

Scratch PatchedRowsExpr::Needs(const Region& region, Survey& survey) const {
  const Scratch own =
      Scratch::Local(region[0].count * sizeof(int64_t)) + Scratch::Local(BytesOf(region));
  return own.Max(survey.ToEvaluate(input(), region));
}

void PatchedRowsExpr::Write(const Region& region, std::byte* out, Workspace workspace) const {
  Evaluate(input(), region, out, workspace);
  Stream& stream = workspace.stream();
  const int64_t count = region[0].count;
  auto* slots = workspace.Take<int64_t>(count);
  std::byte* patch = workspace.Take(BytesOf(region));
  index_.Find(stream, region[0], slots);
  GatherSlots(StoredInput(*this, 1), slots, region, patch, stream);
  ForEach(stream, count, NumberFound{slots});
  const Shape shape = ShapeOf(region);
  Scatter(stream, dtype(), patch, out, shape,
          With(WholeRegion(shape), 0, Axis::Listed(slots, count)));
}

void PatchedRowsExpr::MarkZeroRows(int64_t* rows, int64_t count) const {
  for (int64_t i = 0; i < count; ++i) {
    if (!index_.StoresOnHost(rows[i])) input().MarkZeroRows(rows + i, 1);
  }
}

}  // namespace mxpool
