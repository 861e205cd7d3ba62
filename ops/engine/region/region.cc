#include "ops/engine/region/region.h"

#include <algorithm>

#include "storage/base/arithmetic.h"

namespace mxpool {

Region WholeRegion(const Shape& shape) {
  Region region;
  for (const int64_t dim : shape) region.push_back(Axis::Whole(dim));
  return region;
}

Shape ShapeOf(const Region& region) {
  Dims dims;
  for (const Axis& axis : region) dims.push_back(axis.count);
  return Shape(dims);
}

int64_t SizeOf(const Region& region) {
  int64_t size = 1;
  for (const Axis& axis : region) size *= axis.count;
  return size;
}

Region Compose(const Region& ranges, Region region) {
  for (int i = 0; i < region.size(); ++i) {
    Axis& axis = region[i];
    axis.start = ranges[i].start + ranges[i].step * axis.start;
    // An unused step is reset to 1, so that repeated slicing cannot overflow it.
    axis.step = axis.count > 1 || axis.list != nullptr ? axis.step * ranges[i].step : 1;
  }
  return region;
}

Region OnceOnUnitAxes(const Shape& shape, Region region) {
  for (int i = 0; i < region.size(); ++i) {
    if (shape[i] == 1) region[i] = Axis::Whole(1);
  }
  return region;
}

std::optional<int64_t> ContiguousOffset(const Shape& shape, const Region& region) {
  int64_t offset = 0;
  int64_t stride = 1;
  bool later_are_whole = true;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    const Axis& axis = region[i];
    if (!axis.is_consecutive() || (axis.count > 1 && !later_are_whole)) return std::nullopt;
    later_are_whole = later_are_whole && axis.count == shape[i];
    offset += axis.start * stride;
    stride *= shape[i];
  }
  return offset;
}

Tiling::Tiling(const Region& whole, int64_t max_elements) : whole_(whole) {
  if (SizeOf(whole) == 0) {
    num_tiles_ = 0;
    return;
  }
  for (cut_axis_ = whole.size() - 1; cut_axis_ >= 0; --cut_axis_) {
    if (inner_size_ * whole[cut_axis_].count > max_elements) break;
    inner_size_ *= whole[cut_axis_].count;
  }
  if (cut_axis_ < 0) return;
  const int64_t count = whole[cut_axis_].count;
  parts_ = CeilDiv(count, std::max<int64_t>(max_elements / inner_size_, 1));
  part_length_ = CeilDiv(count, parts_);
  num_tiles_ = parts_;
  for (int axis = 0; axis < cut_axis_; ++axis) num_tiles_ *= whole[axis].count;
}

Tile Tiling::operator[](int64_t number) const {
  Tile tile{whole_, 0, inner_size_};
  if (cut_axis_ < 0) return tile;
  const Axis& cut = whole_[cut_axis_];
  const int64_t first = number % parts_ * part_length_;
  int64_t outer = number / parts_;
  tile.region[cut_axis_] = cut.Part(first, std::min(part_length_, cut.count - first));
  tile.offset = (outer * cut.count + first) * inner_size_;
  tile.size = tile.region[cut_axis_].count * inner_size_;
  for (int axis = cut_axis_ - 1; axis >= 0; --axis) {
    tile.region[axis] = whole_[axis].Part(outer % whole_[axis].count, 1);
    outer /= whole_[axis].count;
  }
  return tile;
}

}  // namespace mxpool
