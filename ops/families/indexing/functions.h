// Typed functions whose results may share memory with their input, for Python's indexing.
#pragma once

#include "mxpool/array.h"
#include "ops/families/indexing/selection.h"

namespace mxpool::nd {

MXPOOL_API Array View(const Array& a, const Shape& shape);
MXPOOL_API Array Index(const Array& a, const Selection& selection);

}  // namespace mxpool::nd
