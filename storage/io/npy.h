#pragma once

#include <string>

#include "storage/array/dtype.h"
#include "storage/array/shape.h"

namespace mxpool {

// All that comes before the row-major values in a .npy file of version 1.0.
std::string NpyHeader(const Shape& shape, DType dtype);

}  // namespace mxpool
