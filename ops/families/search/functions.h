// Arrays as an ItemIndex takes them.
#pragma once

#include "ops/families/search/item_index.h"

namespace mxpool {

// The array's values in the pool's own memory, so that no later write to the array changes them.
MXPOOL_API DenseArray Owned(const NDArray& array, DType dtype);
MXPOOL_API IndexItems ItemsOf(const NDArray& rows, const std::optional<NDArray>& ids,
                              const std::optional<NDArray>& scales,
                              const std::optional<NDArray>& bias,
                              const std::optional<NDArray>& notes);

}  // namespace mxpool
