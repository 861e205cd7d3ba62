// A box is a region with no lists and no negative steps, so its values can be stored ahead of the
// requests that they serve.
#pragma once

#include <optional>
#include <vector>

#include "ops/engine/region/region.h"

namespace mxpool {

// The number of elements. It is a double because a request that is only priced may be larger than
// any array.
double Volume(const Region& region);
double Volume(const std::vector<Region>& boxes);

bool HasList(const Region& region);
bool SameRegion(const Region& a, const Region& b);

// A box that holds the region, whatever its lists turn out to name.
Region BoxAround(const Shape& shape, Region region);
Region Hull(Region a, const Region& b);
// Adds a box to the list. Boxes are merged if their hull is no larger than the two together, and
// always once the list is long.
void AddBox(std::vector<Region>& boxes, Region box);

// Where `wanted` lies among the values of `held`, or nullopt if it is not known to lie there. Both
// are regions of `shape`.
std::optional<Region> Within(const Shape& shape, const Region& held, const Region& wanted);

}  // namespace mxpool
