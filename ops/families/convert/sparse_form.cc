#include "ops/families/convert/sparse_form.h"

#include <utility>

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/spread_rows.h"

namespace mxpool {
namespace {

constexpr const char* kOrigin = "an operation on a sparse array";

CsrArray Untransposed(const SparseForm& form) {
  return {form.shape, StoredValues(form), form.indices, *form.indptr};
}

}  // namespace

SparseForm FormOf(const CsrArray& csr) {
  return {csr.shape, Stored(csr.values), csr.indices, csr.indptr};
}

SparseForm OnContext(SparseForm form, Context context) {
  if (form.values->context() != context)
    form.values = Stored(Materialize(form.values, context, kOrigin));
  form.indices = OnContext(form.indices, context);
  if (form.indptr) form.indptr = OnContext(*form.indptr, context);
  return form;
}

SparseForm Transposed(SparseForm form) {
  if (form.is_csr()) {
    form.transposed = !form.transposed;
    return form;
  }
  // Each column of the stored rows becomes a row that has a value for each of them.
  const Context context = form.values->context();
  const int64_t rows = form.indices.shape().size();
  const int64_t width = form.shape[1];
  const IndexList starts(width + 1, kOrigin);
  for (int64_t i = 0; i <= width; ++i) starts[i] = i * rows;
  const ExprPtr columns = Reshape(Broadcast(Stored(form.indices), {width, rows}), {width * rows});
  return {{width, form.shape[0]},
          Reshape(MoveAxis(form.values, 0, 1), {width * rows}),
          Materialize(columns, context, kOrigin),
          starts.On(context)};
}

ExprPtr ValuesAt(const SparseForm& form, const ExprPtr& dense) {
  if (!form.is_csr()) return Take("take", Broadcast(dense, form.shape), 0, form.indices);
  const Shape& given = dense->shape();
  ExprPtr table =
      Reshape(dense, {given.rank() > 1 ? given[0] : 1, given.rank() > 0 ? given.back() : 1});
  if (form.transposed) table = MoveAxis(table, 0, 1);
  const int64_t rows = table->shape()[0];
  const int64_t columns = table->shape()[1];
  table = Reshape(table, {given.size()});
  // A row's factor would otherwise be computed again for each of the row's values.
  const int64_t count = form.indices.shape().size();
  if (given.size() < count && table->AllInPlace() == nullptr)
    table = Stored(Materialize(table, table->context()));
  if (rows == 1 && columns == form.shape[1]) return Take("take", table, 0, form.indices);

  const IndexList starts(*form.indptr);
  const IndexList indices(form.indices);
  const IndexList places(count, kOrigin);
  for (int64_t row = 0; row < form.shape[0]; ++row) {
    for (int64_t at = starts[row]; at < starts[row + 1]; ++at)
      places[at] = (rows == 1 ? 0 : row * columns) + (columns == 1 ? 0 : indices[at]);
  }
  return Take("take", table, 0, places.On(table->context()));
}

SparseForm Combine(Function function, const SparseForm& a, const SparseForm& b) {
  const bool unites = function != Function::kMultiply;
  if (a.is_csr()) {
    const auto [left, right] = OnOnePattern(Untransposed(a), Untransposed(b), unites);
    return {a.shape, Map(function, Stored(left.values), Stored(right.values)), left.indices,
            left.indptr, a.transposed};
  }
  const IndexList rows =
      (unites ? Union : Intersection)(IndexList(a.indices), IndexList(b.indices), kOrigin);
  const DenseArray indices = rows.On(a.values->context());
  const auto picked = [&](const SparseForm& form) {
    return Take("take", SpreadRows(form.values, form.indices, form.shape[0]), 0, indices);
  };
  return {a.shape, Map(function, picked(a), picked(b)), indices, std::nullopt};
}

DenseArray StoredValues(const SparseForm& form) {
  const DenseArray* stored = StoredArray(*form.values);
  if (stored != nullptr && stored->is_aligned()) return *stored;
  return Materialize(form.values, form.values->context(), "a sparse array's values");
}

CompactCsr RowsOf(const SparseForm& form) {
  const CsrArray csr = Untransposed(form);
  return form.transposed ? Transposed(csr) : CompactCsr{csr, std::nullopt, form.shape[0]};
}

CsrArray WholeCsr(const SparseForm& form) { return WithEmptyRows(RowsOf(form)); }

}  // namespace mxpool
