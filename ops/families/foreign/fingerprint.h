#pragma once

#include <cstdint>

#include "storage/array/dense_array.h"

namespace mxpool {

// A hash of the array's bytes at the speed of memory, to notice that another library has written
// to them. It is no defence against someone who wants a collision.
MXPOOL_API uint64_t Fingerprint(const DenseArray& array);

}  // namespace mxpool
