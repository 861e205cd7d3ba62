#include "ops/families/sparse/row_sparse.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/read/upload.h"
#include "ops/families/embedding/take.h"
#include "ops/families/sparse/nonzero_rows.h"
#include "ops/families/sparse/row_sparse_expr.h"

namespace mxpool {
namespace {

NDArray Assemble(const Shape& shape, const DenseArray& values, const DenseArray& indices) {
  return RowSparseOf({shape, values, indices});
}

DenseArray StoreRows(const ExprPtr& rows, Context context) {
  return Materialize(rows, context, "row_sparse_array");
}

ExprPtr PickRows(const ExprPtr& source, const IndexList& rows) {
  return Take("take", source, 0, rows.On(source->context()));
}

void RequireAnAxis(const Shape& shape) {
  if (shape.rank() == 0) throw InvalidArgument("a row_sparse array cannot have the shape ()");
}

SortedIds CheckRows(const Shape& shape, const Shape& values, const NDArray& row_ids) {
  RequireAnAxis(shape);
  SortedIds sorted = SortRowIds("row_sparse_array", row_ids, shape[0]);
  if (const Shape expected = shape.Replace(0, row_ids.shape()); values != expected) {
    throw InvalidArgument(StrCat("row_sparse_array: ", row_ids.shape()[0], " indices into shape ",
                                 shape, " need data of shape ", expected, ", not ", values));
  }
  return sorted;
}

// Returns the ids in place, if they lie in a mapped file and need no conversion or sorting.
std::optional<DenseArray> MappedRows(const NDArray& row_ids, int64_t limit) {
  const ExprPtr ids = row_ids.Snapshot();
  const DenseArray* stored = StoredArray(*ids);
  if (stored == nullptr || stored->buffer()->file() == nullptr || ids->dtype() != DType::kInt64)
    return std::nullopt;
  int64_t previous = -1;
  for (size_t at = 0; at < stored->bytes(); at += sizeof(int64_t)) {
    int64_t row = 0;
    std::memcpy(&row, stored->data() + at, sizeof(row));
    if (row <= std::exchange(previous, row) || row >= limit) return std::nullopt;
  }
  return *stored;
}

}  // namespace

NDArray RowSparseOf(const RowSparseArray& parts) {
  const ExprPtr rows = Stored(parts.values);
  const NodeSpec node{rows->context(), parts.shape, rows->dtype(), {rows, Stored(parts.indices)}};
  return NDArray(MakeExpr<RowSparseExpr>(node), StorageType::kRowSparse);
}

SortedRows SortedRowsOf(const ExprPtr& contents) {
  if (contents->Is<RowSparseOp>()) return {StoredInput(*contents, 1), contents->inputs()[0]};
  CHECK(contents->Is<PatchedRowsOp>()) << contents->kind().name();
  const IndexList patched = Distinct(IndexList(StoredInput(*contents, 2)), "sorting row numbers");
  const IndexList rows = Union(IndexList(SortedRowsOf(contents->inputs()[0]).indices), patched,
                               "row_sparse_array's indices");
  const DenseArray indices = rows.On(contents->context());
  return {indices, Take("take", contents, 0, indices)};
}

int64_t CountStoredRows(const Expr& contents) {
  if (contents.Is<RowSparseOp>()) return contents.input(1).shape().size();
  return CountStoredRows(contents.input()) + contents.input(2).shape().size();
}

RowSparseArray RowSparseParts(const NDArray& array) {
  const SortedRows rows = SortedRowsOf(array.Snapshot());
  const DenseArray* stored = StoredArray(*rows.values);
  return {array.shape(), stored != nullptr ? *stored : StoreRows(rows.values, array.context()),
          rows.indices};
}

NDArray MakeRowSparse(const Shape& shape, const ExprPtr& values, const NDArray& row_ids,
                      Context context) {
  const SortedIds sorted = CheckRows(shape, values->shape(), row_ids);
  const ExprPtr ordered = sorted.positions ? PickRows(values, *sorted.positions) : values;
  return Assemble(shape, StoreRows(ordered, context), sorted.rows.On(context));
}

NDArray ShareRowSparse(const Shape& shape, const ExprPtr& source, const NDArray& row_ids) {
  if (StoredArray(*source) == nullptr)
    return MakeRowSparse(shape, source, row_ids, source->context());
  const DenseArray& values = *StoredArray(*source);
  if (const std::optional<DenseArray> rows = MappedRows(row_ids, shape[shape.CheckAxis(0)]);
      rows && rows->shape().rank() == 1 && values.shape() == shape.Replace(0, rows->shape())) {
    return Assemble(shape, values, *rows);
  }
  const SortedIds sorted = CheckRows(shape, values.shape(), row_ids);
  const Context context = values.context();
  return Assemble(
      shape, sorted.positions ? StoreRows(PickRows(source, *sorted.positions), context) : values,
      sorted.rows.On(context));
}

NDArray ToRowSparse(const ExprPtr& dense, Context context) {
  RequireAnAxis(dense->shape());
  const IndexList rows = FindNonzeroRows(*dense);
  return Assemble(dense->shape(), StoreRows(PickRows(dense, rows), context), rows.On(context));
}

NDArray ToRowSparse(const Shape& shape, const SortedRows& rows, Context context) {
  const IndexList kept = FindNonzeroRows(*rows.values);
  return Assemble(shape, StoreRows(PickRows(rows.values, kept), context),
                  OnContext(Pick(rows.indices, kept, "row_sparse_array's indices"), context));
}

SortedIds SortRowIds(const char* name, const NDArray& row_ids, int64_t limit) {
  if (row_ids.shape().rank() != 1) {
    throw InvalidArgument(
        StrCat(name, ": the indices must have one axis, but have shape ", row_ids.shape()));
  }
  const IndexList rows(ResolveIds(name, row_ids, limit, IdMode::kRaise, Context::Cpu()));
  if (std::adjacent_find(rows.begin(), rows.end(), std::greater_equal()) == rows.end())
    return {rows, std::nullopt};
  const IndexList positions = StableOrder(rows, "sorting row numbers");
  std::sort(rows.begin(), rows.end());
  if (const int64_t i = std::adjacent_find(rows.begin(), rows.end()) - rows.begin();
      i < rows.size()) {
    throw InvalidArgument(StrCat(name, ": row ", rows[i], " is repeated, at positions ",
                                 positions[i], " and ", positions[i + 1], " of the indices"));
  }
  return {rows, positions};
}

NDArray Retain(const NDArray& array, const NDArray& row_ids) {
  if (array.stype() != StorageType::kRowSparse) {
    throw InvalidArgument(
        StrCat("retain: the array must be row_sparse, not ", array.stype(), "; use tostype"));
  }
  const Context context = OperatorContext({array.context(), row_ids.context()});
  IndexList rows = SortRowIds("retain", row_ids, array.shape()[0]).rows;
  const ExprPtr contents = array.Snapshot();
  if (CountStoredRows(*contents) == 0) rows = IndexList(0, "retain");  // as in MXNet
  return Assemble(array.shape(), StoreRows(PickRows(contents, rows), context), rows.On(context));
}

}  // namespace mxpool
