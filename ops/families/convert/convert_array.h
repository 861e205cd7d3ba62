// An array in another dtype, storage type or place, whichever storage type it has.
#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/convert/sparse_form.h"

namespace mxpool {

NDArray Converted(const NDArray& array, DType dtype);
NDArray ToStorageType(const NDArray& array, StorageType stype);

// From a dense array, or from a sparse one of the same storage type.
NDArray ToSparse(const NDArray& array, StorageType stype, DType dtype, Context context);

// Stores all of the form's values, including zeros.
NDArray ToSparse(const SparseForm& form);

// The values, the indices, and for csr the indptr. The values may be lazy.
std::vector<ExprPtr> SparseParts(const NDArray& sparse);

// A stored array that shares nothing with `array` as far as users can see.
MXPOOL_API NDArray CopyTo(const NDArray& array, Context context, DType dtype, const char* origin);
// Like CopyTo on the array's own context, but the two may share a buffer until one of them is
// written to.
NDArray Materialized(const NDArray& array);

// Overwrites `target`, which has the same shape and keeps its dtype, storage type and context.
void CopyInto(const NDArray& array, NDArray& target);

}  // namespace mxpool
