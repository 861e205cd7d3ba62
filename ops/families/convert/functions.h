// Typed functions for the library's own front ends, beside those of mxpool/functions.h.
#pragma once

#include "mxpool/functions.h"
#include "ops/engine/array/ndarray.h"

namespace mxpool::nd {

// A stored array that shares nothing with `a`, as far as users can see.
MXPOOL_API Array Copy(const Array& a, Context context, DType dtype);
MXPOOL_API Array AsSparse(const Array& a, StorageType stype, Context context, DType dtype);
// Another array with the same values, which nothing has been computed for.
Array Identity(const Array& a);
// `a`, or if it is sparse its lazy dense form.
Array DenseForm(const Array& a);
// As in SparseParts. It shares its memory with the sparse array until it is written to.
MXPOOL_API Array SparsePart(const Array& a, size_t number);

// Refuses a write that would change what the record has seen. A recorded value may still overwrite
// the whole of an unrecorded array, so that a sum can start from a plain array.
MXPOOL_API void CheckWrite(const NDArray& target, const NDArray& value, bool is_whole);
// As CopyInto, and `target` then has the values' gradient.
MXPOOL_API void Overwrite(NDArray& target, const Array& values);

}  // namespace mxpool::nd
