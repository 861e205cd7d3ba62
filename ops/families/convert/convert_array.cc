#include "ops/families/convert/convert_array.h"

#include <algorithm>

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/convert/skip_zeros.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/embedding/take.h"
#include "ops/families/indexing/selection.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_update.h"

namespace mxpool {
namespace {

// Buffers that need no change are shared.
NDArray ConvertSparse(const NDArray& array, DType dtype, Context context) {
  const ExprPtr snapshot = array.Snapshot();
  if (dtype == array.dtype() && context == array.context() && !snapshot->bulk().external) {
    return NDArray(snapshot, array.stype());
  }
  SparseForm form = *SparseFormOf(snapshot);
  form.values = Stored(Materialize(Cast(form.values, dtype), context, "a sparse array's values"));
  return ToSparse(OnContext(form, context));
}

// The rows of a csr form that store anything.
SortedRows RowsWithValues(const SparseForm& form) {
  const CompactCsr compact = RowsOf(form);
  const IndexList starts(compact.csr.indptr);
  const IndexList filled(std::min(starts.size(), compact.csr.indices.shape().size()), "tostype");
  int64_t count = 0;
  for (int64_t row = 0; row + 1 < starts.size(); ++row) {
    if (starts[row + 1] > starts[row]) filled[count++] = row;
  }
  const DenseArray list = filled.First(count).On(form.values->context());
  return {compact.rows ? Pick(*compact.rows, filled.First(count), "tostype") : list,
          Take("take", CsrOf(compact.csr).Snapshot(), 0, list)};
}

NDArray DropZeros(const SparseForm& form, StorageType stype, Context context) {
  const Shape shape = form.transposed ? Shape{form.shape[1], form.shape[0]} : form.shape;
  if (stype == StorageType::kRowSparse) {
    return ToRowSparse(shape,
                       form.is_csr() ? RowsWithValues(form) : SortedRows{form.indices, form.values},
                       context);
  }
  if (form.is_csr()) return ToSparse(OnContext(FormOf(DropZeros(WholeCsr(form))), context));
  const CsrArray rows = CsrParts(ToCsr(form.values, context));
  return CsrOf(WithEmptyRows({rows, form.indices, shape[0]}));
}

}  // namespace

NDArray ToSparse(const SparseForm& form) {
  if (form.is_csr()) return CsrOf(WholeCsr(form));
  return RowSparseOf({form.shape, StoredValues(form), form.indices});
}

std::vector<ExprPtr> SparseParts(const NDArray& sparse) {
  if (sparse.stype() == StorageType::kCsr) return sparse.Snapshot()->inputs();
  const SortedRows rows = SortedRowsOf(sparse.Snapshot());
  return {rows.values, Stored(rows.indices)};
}

NDArray ToSparse(const NDArray& array, StorageType stype, DType dtype, Context context) {
  if (array.stype() == stype) return ConvertSparse(array, dtype, context);
  if (IsSparse(array)) {
    throw InvalidArgument(
        StrCat("cannot convert ", array.stype(), " to ", stype, "; go through tostype('default')"));
  }
  const ExprPtr dense = SkipZeros(Cast(array.Snapshot(), dtype));
  if (stype == StorageType::kRowSparse || dense->shape().rank() == 2) {
    if (const std::optional<SparseForm> form = SparseFormOf(dense))
      return DropZeros(*form, stype, context);
  }
  return stype == StorageType::kCsr ? ToCsr(dense, context) : ToRowSparse(dense, context);
}

NDArray Converted(const NDArray& array, DType dtype) {
  if (IsSparse(array)) return ConvertSparse(array, dtype, array.context());
  return NDArray::Result(Cast(array.Snapshot(), dtype),
                         array.is_external() ? Use::kBorrowed : Use::kResult);
}

NDArray ToStorageType(const NDArray& array, StorageType stype) {
  if (stype == array.stype()) return Converted(array, array.dtype());
  if (stype != StorageType::kDense) return ToSparse(array, stype, array.dtype(), array.context());
  return NDArray::Result(array.Snapshot());
}

NDArray CopyTo(const NDArray& array, Context context, DType dtype, const char* origin) {
  if (IsSparse(array)) return ConvertSparse(array, dtype, context);
  const ExprPtr source = array.Snapshot();
  const ExprPtr values = Cast(source, dtype);
  const DenseArray copy =
      array.is_lazy() ? Materialize(values, context) : Materialize(values, context, origin);
  if (const DenseArray* stored = StoredArray(*source)) NoteUploadedIds(*stored, copy);
  return NDArray(copy);
}

NDArray Materialized(const NDArray& array) {
  // Share only a whole buffer. Sharing a part would make a write to the rest copy all of it.
  const std::optional<DenseArray> values = array.StoredValues();
  if (values && !array.is_external() && values->is_whole_buffer()) return NDArray(*values);
  return CopyTo(array, array.context(), array.dtype(), "materialize");
}

void CopyInto(const NDArray& array, NDArray& target) {
  if (array.shape() != target.shape()) {
    throw InvalidArgument(StrCat("cannot copy an array of shape ", array.shape(),
                                 " into one of shape ", target.shape()));
  }
  if (IsSparse(target)) {
    const NDArray source = ToSparse(array, target.stype(), target.dtype(), target.context());
    if (target.stype() == StorageType::kRowSparse) return AssignRowSparse(target, source);
    target.Replace(source.Snapshot());
    return;
  }
  Selection everything{{}, target.shape()};
  for (const int64_t dim : target.shape()) everything.axes.push_back({Axis::Whole(dim), {}});
  Assign(target, everything, array);
}

}  // namespace mxpool
