// Arithmetic whose result stays sparse, as in MXNet, at a cost proportional to the stored values.
#pragma once

#include <optional>

#include "ops/engine/array/ndarray.h"
#include "ops/families/elementwise/map_kernel.h"

namespace mxpool {

// Each returns nullopt if the result would be dense.
std::optional<NDArray> SparseMap(Function function, const NDArray& a, Number b);
std::optional<NDArray> SparseMap(Function function, const NDArray& a, const NDArray& b);

}  // namespace mxpool
