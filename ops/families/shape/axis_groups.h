// The geometry of a reshape. Its axes fall into groups whose sizes agree on both sides: from
// (6, 4, 5) to (2, 3, 20), these are (6) to (2, 3), and (4, 5) to (20).
#pragma once

#include <functional>

#include "ops/engine/region/region.h"

namespace mxpool {

struct AxisGroup {
  int in_begin;
  int in_end;
  int out_begin;
  int out_end;

  bool is_one_to_one() const { return in_end - in_begin == 1 && out_end - out_begin == 1; }
};

// An axis of length 1 between groups is a group of its own, with nothing on the other side.
using AxisGroups = SmallVector<AxisGroup, 2 * kMaxRank>;
AxisGroups GroupAxes(const Shape& in, const Shape& out);

// Visits boxes of the input which, in order, hold what `region` of the output takes from a group.
// Before each call to `visit`, the box is written to the group's axes of `box`, and `visit` gets
// the box's size. The region's lists must be readable on the host.
void ForEachBox(const AxisGroup& group, const Shape& in, const Shape& out, const Region& region,
                Region& box, const std::function<void(int64_t)>& visit);

}  // namespace mxpool
