#pragma once

#include <vector>

#include "ops/engine/array/ndarray.h"

namespace mxpool {

// Gives each target the values at its place in `sources`, which have its shape, dtype, device and
// storage type. All targets change, or none does. A target shares its source's memory or
// expression if it can, and then nothing is allocated.
MXPOOL_API void OverwriteAll(std::vector<NDArray> targets, std::vector<NDArray> sources);

}  // namespace mxpool
