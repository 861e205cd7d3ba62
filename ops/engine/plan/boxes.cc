#include "ops/engine/plan/boxes.h"

#include <algorithm>

namespace mxpool {
namespace {

constexpr size_t kMostBoxes = 16;

int64_t Last(const Axis& range) { return range[range.count - 1]; }

std::optional<Axis> WithinAxis(int64_t dim, const Axis& held, const Axis& wanted) {
  if (wanted == held) return Axis::Whole(held.count);
  if (held.Covers(dim)) return wanted;
  if (held.list != nullptr || wanted.list != nullptr || held.step == 0) return std::nullopt;
  const int64_t offset = wanted.start - held.start;
  const int64_t step = wanted.count > 1 ? wanted.step : held.step;
  if (offset % held.step != 0 || step % held.step != 0) return std::nullopt;
  const Axis part{offset / held.step, step / held.step, wanted.count};
  if (std::min(part.start, Last(part)) < 0 || std::max(part.start, Last(part)) >= held.count)
    return std::nullopt;
  return part;
}

}  // namespace

double Volume(const Region& region) {
  double volume = 1;
  for (const Axis& axis : region) volume *= static_cast<double>(axis.count);
  return volume;
}

double Volume(const std::vector<Region>& boxes) {
  double volume = 0;
  for (const Region& box : boxes) volume += Volume(box);
  return volume;
}

bool HasList(const Region& region) {
  return std::any_of(region.begin(), region.end(), [](const Axis& axis) { return axis.list; });
}

bool SameRegion(const Region& a, const Region& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

Region BoxAround(const Shape& shape, Region region) {
  for (int i = 0; i < region.size(); ++i) {
    Axis& axis = region[i];
    if (axis.list != nullptr) {
      axis = Axis::Whole(shape[i]);
    } else if (axis.count == 1 || axis.step == 0) {
      axis = {axis.start, 1, 1};
    } else if (axis.step < 0) {
      axis = {Last(axis), -axis.step, axis.count};
    }
    // A primitive may have named a typical region, which need not lie within its input.
    if (axis.start < 0 || Last(axis) >= shape[i]) axis = Axis::Whole(shape[i]);
  }
  return region;
}

Region Hull(Region a, const Region& b) {
  for (int i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    const int64_t first = std::min(a[i].start, b[i].start);
    a[i] = {first, 1, std::max(Last(a[i]), Last(b[i])) - first + 1};
  }
  return a;
}

void AddBox(std::vector<Region>& boxes, Region box) {
  for (size_t i = boxes.size(); i-- > 0;) {
    const Region hull = Hull(box, boxes[i]);
    if (boxes.size() < kMostBoxes && Volume(hull) > Volume(box) + Volume(boxes[i])) continue;
    box = hull;
    boxes.erase(boxes.begin() + static_cast<ptrdiff_t>(i));
    i = boxes.size();
  }
  boxes.push_back(box);
}

std::optional<Region> Within(const Shape& shape, const Region& held, const Region& wanted) {
  Region picks;
  for (int i = 0; i < wanted.size(); ++i) {
    const std::optional<Axis> part = WithinAxis(shape[i], held[i], wanted[i]);
    if (!part) return std::nullopt;
    picks.push_back(*part);
  }
  return picks;
}

}  // namespace mxpool
