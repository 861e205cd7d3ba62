#pragma once

#include "ops/array/ndarray.h"
#include "ops/embedding/ids_kernel.h"

namespace mxpool {

// Converts ids of any numeric dtype to checked int64 indices, in a new array on `context`. Throws
// if an id is bad, naming the first. `name` is the operator's name, a literal.
DenseArray ResolveIds(const char* name, const NDArray& ids, int64_t limit, IdMode mode,
                      Context context);

}  // namespace mxpool
