#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/embedding/ids_kernel.h"

namespace mxpool {

// Converts ids of any numeric dtype to checked int64 indices on `context`. Throws if an id is bad,
// naming the first. `name` is the operator's name, a literal. On a GPU the result may share the
// ids' memory. On the host it is a new array.
MXPOOL_API DenseArray ResolveIds(const char* name, const NDArray& ids, int64_t limit, IdMode mode,
                                 Context context);

// Looks at a small array that has just been copied from the host to a GPU. If it could be ids, a
// later lookup then need not wait for the GPU to check them.
void NoteUploadedIds(const DenseArray& source, const DenseArray& copy);

}  // namespace mxpool
