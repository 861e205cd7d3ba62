// The two nodes that a row_sparse array can hold: sorted rows, or a patch over another such node.
#pragma once

#include <optional>

#include "ops/engine/expr/primitive.h"
#include "ops/families/sparse/row_index.h"
#include "storage/array/sparse_arrays.h"

namespace mxpool {

// The dense form of a row_sparse array. Its inputs are the stored rows and their numbers.
struct RowSparseOp : NoSettings {
  static const Kind kKind;
};

// A patch. Its inputs are a base node of either kind, stored rows that replace or add to the base's
// rows, and the distinct numbers of those rows in any order.
struct PatchedRowsOp : NoSettings {
  static const Kind kKind;
};

class RowSparseExpr final : public Primitive<RowSparseOp> {
 public:
  RowSparseExpr(const NodeSpec& node, RowSparseOp op);

  // The slot of each wanted row, or kAbsent.
  void Find(Stream& stream, const Axis& wanted, int64_t* slots) const;

  Scratch Needs(const Region& region, Survey& survey) const override;
  void Write(const Region& region, std::byte* out, Workspace workspace) const override;
  const std::byte* InPlace(const Region& region) const override;
  void MarkZeroRows(int64_t* rows, int64_t count) const override;

 private:
  std::optional<RowIndex> index_;  // none if it stores every row, as a trained weight usually does
};

class PatchedRowsExpr final : public Primitive<PatchedRowsOp> {
 public:
  // Arrays that start with the patch's rows and their numbers, and have room for more.
  struct Room {
    DenseArray values;
    DenseArray rows;
  };

  PatchedRowsExpr(const NodeSpec& node, PatchedRowsOp op);
  // For a patch that has grown, whose index need not be made again.
  PatchedRowsExpr(const NodeSpec& node, RowIndex index, Room room);

  const RowIndex& index() const { return index_; }
  const std::optional<Room>& room() const { return room_; }

  Scratch Needs(const Region& region, Survey& survey) const override;
  void Write(const Region& region, std::byte* out, Workspace workspace) const override;
  void MarkZeroRows(int64_t* rows, int64_t count) const override;

 private:
  RowIndex index_;
  std::optional<Room> room_;
};

}  // namespace mxpool
