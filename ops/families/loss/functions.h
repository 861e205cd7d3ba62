#pragma once

#include <optional>

#include "storage/array/shape.h"

namespace mxpool {

// Checks the shapes of LinearCrossEntropy's data and weight, and returns that of its losses.
Shape ShapeOfLosses(const Shape& data, const Shape& weight);

// Throws unless LinearCrossEntropy can take these.
MXPOOL_API void CheckLossOptions(double label_smoothing, std::optional<double> softcap);

}  // namespace mxpool
