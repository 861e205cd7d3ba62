#pragma once

#include <cstdint>
#include <optional>

#include "storage/array/shape.h"
#include "storage/base/api.h"

namespace mxpool {

// In a list given to stored values, this entry selects nothing: it reads as zeros.
constexpr int64_t kAbsent = -1;

// The indices that a region takes from one axis. The i-th is start + step * i, or with a list,
// start + step * list[i]. The list lies on the device that does the work.
struct Axis {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
  const int64_t* list = nullptr;

  static Axis Whole(int64_t count) { return {0, 1, count}; }
  static Axis Listed(const int64_t* list, int64_t count) { return {0, 1, count, list}; }
  // For asking about scratch before the list has been computed.
  static Axis ListedLater(int64_t count) { return Listed(&kAbsent, count); }

  bool is_consecutive() const { return list == nullptr && (step == 1 || count <= 1); }
  bool Covers(int64_t dim) const { return is_consecutive() && count == dim; }

  bool operator==(const Axis& other) const {
    return start == other.start && step == other.step && count == other.count && list == other.list;
  }

  // Call only on the device that holds the list, if the axis has one.
  MXPOOL_HOST_DEVICE int64_t operator[](int64_t i) const {
    return start + step * (list != nullptr ? list[i] : i);
  }

  Axis Part(int64_t first, int64_t length) const {
    if (list != nullptr) return {start, step, length, list + first};
    return {start + step * first, step, length};
  }
};

// The Cartesian product of its axes. A region's values are always laid out row-major, with no gaps.
using Region = SmallVector<Axis, kMaxRank>;

MXPOOL_API Region WholeRegion(const Shape& shape);
MXPOOL_API Shape ShapeOf(const Region& region);
int64_t SizeOf(const Region& region);

// Translates a region of the slice `ranges` into a region of the array that was sliced.
Region Compose(const Region& ranges, Region region);

// Returns the region with a count of 1 on each axis that has length 1 in `shape`.
Region OnceOnUnitAxes(const Shape& shape, Region region);

inline Region With(Region region, int number, const Axis& axis) {
  region[number] = axis;
  return region;
}
inline Region WithLast(Region region, const Axis& axis) {
  if (!region.empty()) region.back() = axis;
  return region;
}

// Where the region starts among the elements of `shape`, if it is one unbroken run of them.
std::optional<int64_t> ContiguousOffset(const Shape& shape, const Region& region);

struct Tile {
  Region region;
  int64_t offset = 0;  // of its first element, among those of the region that was cut
  int64_t size = 0;
};

// Cuts a region into tiles that follow each other in row-major order: groups of whole rows, or
// parts of a row if one is too large.
class MXPOOL_API Tiling {
 public:
  Tiling(const Region& whole, int64_t max_elements);

  int64_t num_tiles() const { return num_tiles_; }
  // No tile is larger than the first.
  Tile operator[](int64_t number) const;

 private:
  Region whole_;
  int cut_axis_ = -1;  // later axes stay whole, and earlier ones go one index at a time
  int64_t inner_size_ = 1;
  int64_t part_length_ = 1;
  int64_t parts_ = 1;
  int64_t num_tiles_ = 1;
};

}  // namespace mxpool
