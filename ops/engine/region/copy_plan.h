#pragma once

#include <cstddef>
#include <cstdint>

#include "storage/array/shape.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

// A gather or scatter with its axes merged as far as they go: `runs` stretches of `run_bytes`,
// one after another in `packed`, and wherever the axes say in `array`.
struct CopyPlan {
  struct Walk {
    int64_t count;
    int64_t stride;  // in bytes
    const int64_t* list;
  };

  std::byte* array;
  std::byte* packed;
  int64_t runs;
  int64_t run_bytes;
  bool scatters;
  int rank;  // at least 1
  Walk walks[kMaxRank];

  // Where a position among the first `depth` walks lies in the array; null if it is absent.
  MXPOOL_HOST_DEVICE std::byte* Locate(int64_t position, int depth) const {
    int64_t offset = 0;
    for (int axis = depth - 1; axis >= 0; --axis) {
      const Walk& walk = walks[axis];
      const Division split = axis == 0 ? Division{0, position} : Divide(position, walk.count);
      const int64_t index = walk.list != nullptr ? walk.list[split.remainder] : split.remainder;
      if (index < 0) return nullptr;
      offset += index * walk.stride;
      position = split.quotient;
    }
    return array + offset;
  }
};

// The side of the squares in which the CPU transposes 4-byte values: a line of the cache.
constexpr int64_t kTransposedSide = 16;

void CopyOnCpu(const CopyPlan& plan);
void CopyOnGpu(Stream& stream, const CopyPlan& plan);

}  // namespace mxpool
