#include "ops/sparse/row_sparse.h"

#include <algorithm>
#include <utility>

#include "ops/core/consumers.h"
#include "ops/core/copy.h"
#include "ops/core/stable_order.h"
#include "ops/core/upload.h"
#include "ops/elementwise/cast.h"
#include "ops/embedding/take.h"
#include "ops/sparse/nonzero_rows.h"
#include "ops/sparse/row_index.h"

namespace mxpool {
namespace {

// The dense form of a row_sparse array.
class RowSparseExpr final : public Expr {
 public:
  explicit RowSparseExpr(RowSparseArray parts)
      : Expr("tostype", parts.values.context(), parts.shape, parts.values.dtype(), {},
             parts.values.buffer()->is_external()),
        parts_(std::move(parts)),
        index_(parts_.indices) {}

  const RowSparseArray& parts() const { return parts_; }

  Scratch Needs(const Region& region) const override {
    return Scratch::Local(region[0].count * sizeof(int64_t));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    auto* slots = workspace.Take<int64_t>(region[0].count);
    index_.Find(workspace.stream(), region[0], slots);
    Region stored = region;
    stored[0] = Axis::Listed(slots, region[0].count);
    // With no row stored there is no buffer, and every slot is absent.
    const std::byte* values = parts_.values.data() != nullptr ? parts_.values.data() : out;
    Gather(workspace.stream(), dtype(), values, parts_.values.shape(), stored, out);
  }

  void MarkZeroRows(int64_t* rows, int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) {
      if (!index_.StoresOnHost(rows[i])) rows[i] = kAbsent;
    }
  }

 private:
  RowSparseArray parts_;
  RowIndex index_;
};

NDArray Assemble(const Shape& shape, DenseArray values, DenseArray indices) {
  RowSparseArray parts{shape, std::move(values), std::move(indices)};
  return NDArray(std::make_shared<RowSparseExpr>(std::move(parts)), StorageType::kRowSparse);
}

DenseArray StoreIndices(const std::vector<int64_t>& indices, Context context) {
  DenseArray stored(context, Shape{static_cast<int64_t>(indices.size())}, DType::kInt64,
                    "row_sparse_array's indices");
  ComputeStream(context).Upload(stored.data(), indices.data(), stored.bytes());
  return stored;
}

DenseArray StoreRows(const ExprPtr& rows, Context context) {
  DenseArray stored(context, rows->shape(), rows->dtype(), "row_sparse_array");
  WriteInto(rows, stored);
  return stored;
}

ExprPtr PickRows(const ExprPtr& source, const std::vector<int64_t>& rows) {
  return Take("take", source, 0, StoreIndices(rows, source->context()));
}

void RequireAnAxis(const Shape& shape) {
  if (shape.rank() == 0) throw InvalidArgument("a row_sparse array cannot have the shape ()");
}

struct SortedRows {
  std::vector<int64_t> rows;
  std::vector<int64_t> positions;  // where each was given; empty if they came in order
};

SortedRows SortRowIds(const char* name, const NDArray& row_ids, int64_t limit) {
  if (row_ids.shape().rank() != 1) {
    throw InvalidArgument(
        Concat(name, ": the indices must have one axis, but have shape ", row_ids.shape()));
  }
  const DenseArray resolved = ResolveIds(name, row_ids, limit, IdMode::kRaise, Context::Cpu());
  const auto* given = resolved.data_as<int64_t>();
  SortedRows sorted{{given, given + resolved.shape().size()}, {}};
  std::vector<int64_t>& rows = sorted.rows;
  if (std::adjacent_find(rows.begin(), rows.end(), std::greater_equal()) == rows.end()) {
    return sorted;
  }
  std::vector<int64_t>& positions = sorted.positions;
  positions = StableOrder(given, resolved.shape().size());
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] = given[positions[i]];
    if (i > 0 && rows[i] == rows[i - 1]) {
      throw InvalidArgument(Concat(name, ": row ", rows[i], " is repeated, at positions ",
                                   positions[i - 1], " and ", positions[i], " of the indices"));
    }
  }
  return sorted;
}

SortedRows CheckRows(const Shape& shape, const Shape& values, const NDArray& row_ids) {
  RequireAnAxis(shape);
  SortedRows sorted = SortRowIds("row_sparse_array", row_ids, shape[0]);
  if (const Shape expected = shape.Replace(0, row_ids.shape()); values != expected) {
    throw InvalidArgument(Concat("row_sparse_array: ", row_ids.shape()[0], " indices into shape ",
                                 shape, " need data of shape ", expected, ", not ", values));
  }
  return sorted;
}

}  // namespace

NDArray MakeRowSparse(const Shape& shape, const ExprPtr& values, const NDArray& row_ids,
                      Context context) {
  const SortedRows sorted = CheckRows(shape, values->shape(), row_ids);
  DenseArray stored =
      StoreRows(sorted.positions.empty() ? values : PickRows(values, sorted.positions), context);
  return Assemble(shape, std::move(stored), StoreIndices(sorted.rows, context));
}

NDArray ShareRowSparse(const Shape& shape, const DenseArray& values, const NDArray& row_ids) {
  const SortedRows sorted = CheckRows(shape, values.shape(), row_ids);
  if (!sorted.positions.empty()) {
    return MakeRowSparse(shape, Stored(values), row_ids, values.context());
  }
  return Assemble(shape, values, StoreIndices(sorted.rows, values.context()));
}

NDArray ToRowSparse(const ExprPtr& dense, Context context) {
  RequireAnAxis(dense->shape());
  const std::vector<int64_t> rows = FindNonzeroRows(*dense);
  DenseArray stored = StoreRows(PickRows(dense, rows), context);
  return Assemble(dense->shape(), std::move(stored), StoreIndices(rows, context));
}

NDArray Retain(const NDArray& array, const NDArray& row_ids) {
  if (array.stype() != StorageType::kRowSparse) {
    throw InvalidArgument("retain: the array must be row_sparse, not dense; use tostype");
  }
  const Context context = OperatorContext("retain", {array.context(), row_ids.context()});
  std::vector<int64_t> rows = SortRowIds("retain", row_ids, array.shape()[0]).rows;
  if (RowSparseParts(array).indices.shape().size() == 0) rows.clear();  // as in MXNet
  DenseArray stored = StoreRows(PickRows(array.Snapshot(), rows), context);
  return Assemble(array.shape(), std::move(stored), StoreIndices(rows, context));
}

NDArray ConvertRowSparse(const NDArray& array, DType dtype, Context context) {
  if (dtype == array.dtype() && context == array.context() && !array.Snapshot()->reads_external()) {
    return NDArray(array.Snapshot(), StorageType::kRowSparse);
  }
  RowSparseArray parts = RowSparseParts(array);
  parts.values = StoreRows(Cast(Stored(parts.values), dtype), context);
  if (context != array.context()) parts.indices = Materialize(Stored(parts.indices), context);
  return Assemble(parts.shape, parts.values, parts.indices);
}

RowSparseArray RowSparseParts(const NDArray& array) {
  CHECK(array.stype() == StorageType::kRowSparse);
  return static_cast<const RowSparseExpr&>(*array.Snapshot()).parts();
}

}  // namespace mxpool
