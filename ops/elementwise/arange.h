#pragma once

#include "storage/array/dense_array.h"

namespace mxpool {

MXPOOL_API DenseArray Arange(Context context, DType dtype, double start, double stop, double step,
                             int64_t repeat);

}  // namespace mxpool
