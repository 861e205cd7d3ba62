// The one kernel that moves values: between a region of an array and packed memory. Slices,
// lookups, broadcasts and assignments all end here.
#pragma once

#include <cstddef>

#include "ops/engine/region/region.h"
#include "storage/array/dtype.h"
#include "storage/device/stream.h"

namespace mxpool {

// Reads kAbsent entries of a list as zeros. A step may be 0, which repeats.
MXPOOL_API void Gather(Stream& stream, DType dtype, const std::byte* array, const Shape& shape,
                       const Region& region, std::byte* packed);

// Walks `array` by steps that are counted in elements, in any order of size.
void GatherStrided(Stream& stream, DType dtype, const std::byte* array, const Region& walks,
                   std::byte* packed);

// Broadcasts along the axes that have length 1 in `from`.
void Repeat(Stream& stream, DType dtype, const std::byte* values, const Shape& from,
            const Shape& to, std::byte* packed);

// Skips kAbsent entries. No other entry of a list may be repeated.
void Scatter(Stream& stream, DType dtype, const std::byte* packed, std::byte* array,
             const Shape& shape, const Region& region);

void CopyOnHost(const std::byte* from, std::byte* to, size_t bytes);

}  // namespace mxpool
