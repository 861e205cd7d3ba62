// A GPU's top-k first bounds the scores of each group of columns in each row, and then reads only
// the groups that could win. These kernels write the bounds.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/families/topk/selector.h"
#include "storage/array/narrow_floats.h"

namespace mxpool {

constexpr int kBoundGroup = kGpuSoftmaxBlock;

inline int64_t BoundGroups(int64_t columns) { return CeilDiv<int64_t>(columns, kBoundGroup); }

// A group has parts of neighbouring columns, and only parts that could win are scored.
constexpr int kBoundPart = 8;
constexpr int kGroupParts = kBoundGroup / kBoundPart;

// A byte that says how far a part's best score at least falls short of its group's best. It is the
// gap rounded down to a float with two bits of fraction, whose range starts at 2^-24 of the group's
// bound.
class GapCode {
 public:
  MXPOOL_HOST_DEVICE explicit GapCode(float bound) : bound_(bound) {
    const int least = (BitsOf(bound) >> kDropped) - kLevelsBelow;
    least_ = least > 0 ? least : 0;
  }

  MXPOOL_HOST_DEVICE unsigned Encode(float best_of_group, float best_of_part) const {
    const float gap = std::fmin(std::fabs(best_of_group - best_of_part), FLT_MAX);
    const int code = ((BitsOf(gap) - kMargin) >> kDropped) - least_;
    return code < 0 ? 0 : code < UINT8_MAX ? code : UINT8_MAX;
  }

  MXPOOL_HOST_DEVICE float BoundOfPart(int code, Order order) const {
    if (code == 0) return bound_;
    const auto gap = BitCast<float>((least_ + code) << kDropped);
    return order.ascending ? bound_ + gap : bound_ - gap;
  }

 private:
  static constexpr int kDropped = 21;
  static constexpr int kLevelsBelow = 4 * 24;
  // In units of the last place, for the rounding of the gap and of the screen's sum with a bias.
  static constexpr int kMargin = 256;

  MXPOOL_HOST_DEVICE static int BitsOf(float value) { return BitCast<int>(value) & INT32_MAX; }

  float bound_;
  int least_;
};

// No score in a group is better than the group's bound, or than its part's.
template <typename T>
struct Bounds {
  T* of_groups;             // (rows, groups)
  uint8_t* gaps = nullptr;  // (rows, groups, kGroupParts), if parts have bounds of their own

  // `group` counts through all rows.
  MXPOOL_HOST_DEVICE T OfPart(int64_t group, int part, [[maybe_unused]] Order order) const {
    if constexpr (std::is_same_v<T, float>) {
      if (gaps != nullptr)
        return GapCode(of_groups[group]).BoundOfPart(gaps[group * kGroupParts + part], order);
    }
    return of_groups[group];
  }
};

// `bounds` is (rows, groups), in the scores' dtype.
void BoundStoredScores(Stream& stream, int64_t rows, const ScoreBlock& block, Order order,
                       std::byte* bounds);

// Computes every score, and so can fill in a softmax's `sums` on the way.
void BoundProductExactly(Stream& stream, const ProductTask& task, Order order, Bounds<float> bounds,
                         const ExpSumTask* sums);

// The screen bounds a product's scores on tensor cores, for far less than computing them. Returns
// the size of the aligned scratch that ScreenProduct can use. The size for fewer columns will do.
size_t ScreenScratchBytes(int64_t rows, int64_t columns, int64_t depth);
void ScreenProduct(Stream& stream, const ProductTask& task, Order order, Bounds<float> bounds,
                   std::byte* scratch, size_t scratch_bytes);
// Readies the screen's kernels. False if the GPU, or the code that was built for it, is too old.
bool PrepareScreen(Stream& stream);
// Whether the screen passed its check when the stream's GPU started.
bool HasScreen(const Stream& stream);

}  // namespace mxpool
