#include "ops/convert/convert_array.h"

#include "ops/core/consumers.h"
#include "ops/elementwise/cast.h"
#include "ops/indexing/selection.h"
#include "ops/sparse/row_sparse.h"

namespace mxpool {
namespace {

bool IsSparse(const NDArray& array) { return array.stype() == StorageType::kRowSparse; }

}  // namespace

NDArray AsType(const NDArray& array, DType dtype) {
  if (IsSparse(array)) return ConvertRowSparse(array, dtype, array.context());
  return NDArray::Result(Cast(array.Snapshot(), dtype), array.is_external());
}

NDArray ToStorageType(const NDArray& array, StorageType stype) {
  if (stype == array.stype()) return AsType(array, array.dtype());
  if (stype == StorageType::kRowSparse) return ToRowSparse(array.Snapshot(), array.context());
  return NDArray::Result(array.Snapshot());
}

NDArray CopyTo(const NDArray& array, Context context, DType dtype, const char* origin) {
  if (IsSparse(array)) return ConvertRowSparse(array, dtype, context);
  const ExprPtr values = Cast(array.Snapshot(), dtype);
  if (array.is_lazy()) return NDArray(Materialize(values, context));
  const DenseArray copy(context, array.shape(), dtype, origin);
  WriteInto(values, copy);
  return NDArray(copy);
}

NDArray Materialized(const NDArray& array) {
  // A shared part of a buffer would make a write to the rest copy all of it.
  const std::optional<DenseArray> values = array.StoredValues();
  if (values && !array.is_external() && values->bytes() == values->buffer()->bytes()) {
    return NDArray(*values);
  }
  return CopyTo(array, array.context(), array.dtype(), "materialize");
}

void CopyInto(const NDArray& array, NDArray& target) {
  if (array.shape() != target.shape()) {
    throw InvalidArgument(Concat("cannot copy an array of shape ", array.shape(),
                                 " into one of shape ", target.shape()));
  }
  if (IsSparse(target)) {
    const NDArray contents =
        IsSparse(array) ? ConvertRowSparse(array, target.dtype(), target.context())
                        : ToRowSparse(Cast(array.Snapshot(), target.dtype()), target.context());
    target.Replace(contents.Snapshot());
    return;
  }
  Selection everything{{}, target.shape()};
  for (const int64_t dim : target.shape()) everything.axes.push_back({Axis::Whole(dim), {}});
  Assign(target, everything, array);
}

}  // namespace mxpool
