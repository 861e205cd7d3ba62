#pragma once

#include "storage/array/shape.h"

namespace mxpool {

// Checks the shapes of LinearCrossEntropy's data and weight, and returns that of its losses.
Shape ShapeOfLosses(const Shape& data, const Shape& weight);

}  // namespace mxpool
