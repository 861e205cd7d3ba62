#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/array/shape.h"

namespace mxpool {

// A shape whose rank is known, but perhaps not each dimension.
using PartialShape = std::vector<int64_t>;
constexpr int64_t kUnknownDim = -1;

bool IsComplete(const PartialShape& shape);
// The shape with `stand_in` for each unknown dimension.
Shape Completed(PartialShape shape, int64_t stand_in);
// Combines what the two shapes know. Returns nullopt if they contradict each other.
std::optional<PartialShape> Merged(PartialShape a, const PartialShape& b);
// Keeps the dimensions that the two shapes agree on. Returns nullopt if their ranks differ.
std::optional<PartialShape> Common(const Shape& a, const Shape& b);
// With "?" for an unknown dimension.
std::string FormatPartial(const PartialShape& shape);

}  // namespace mxpool
