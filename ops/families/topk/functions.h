// Typed functions for the library's own front ends, beside those of mxpool/functions.h.
#pragma once

#include "mxpool/functions.h"
#include "ops/families/topk/topk.h"

namespace mxpool::nd {

// As TopK, but a result that is not wanted may come without elements.
MXPOOL_API Selected TopKFor(Wanted wanted, const Array& a, int64_t k, const Ordering& ordering);

}  // namespace mxpool::nd
