#pragma once

#include <vector>

#include "storage/array/shape.h"

namespace mxpool {

// The shape that MXNet's codes describe: 0 keeps a dimension, -1 infers one, -2 keeps all that
// remain, -3 merges two, and -4 splits one into the next two entries. `reverse` reads both shapes
// from the right.
MXPOOL_API Shape ApplyReshapeCodes(const Shape& input, std::vector<int64_t> codes, bool reverse);

}  // namespace mxpool
