// Rounds an operand's lines to bfloat16 for the tensor cores, and measures what that loses.
#pragma once

#include <cmath>

#include "ops/families/linear/product_operands.cuh"
#include "ops/families/topk/bounds.h"
#include "storage/device/cuda/ptx.cuh"

namespace mxpool::screen {

// A fragment is 16 lines by 16 steps of the depth, a uint4 in each lane. Lane 4g + t holds steps 4t
// to 4t + 3 of lines g and g + 8. The tensor cores expect the steps in another order. That is
// harmless, since both operands are permuted alike and the bound holds for any order of summing.
constexpr int kSide = 16;
constexpr int kQuad = 4;
// A warp multiplies a strip of rows by a whole group of items.
constexpr int kStripRows = 2 * kSide;
constexpr int kGroupFragments = kBoundGroup / kSide;

__device__ __forceinline__ int QuadIndex() { return LaneIndex() / kQuad; }
__device__ __forceinline__ float Larger(float a, float b) { return std::fmax(a, b); }

// Upper bounds on the length of a line, and on the length of what rounding took from it.
struct alignas(8) Lengths {
  float whole;
  float lost;
};

// The same, squared, for some of a line's steps.
struct alignas(8) Squares {
  float whole;
  float lost;

  __device__ __forceinline__ Squares operator+(Squares other) const {
    return {whole + other.whole, lost + other.lost};
  }

  // The lengths are zero only for a line of zeros, whose scores are exact. They are infinite for a
  // line so long that a sum could overflow. They are NaN for a line with a NaN, all of whose scores
  // are NaN.
  __device__ __forceinline__ Lengths Roots() const {
    constexpr float kOverflow = 0x1p100F;
    if (whole >= kOverflow) return {INFINITY, INFINITY};
    return {std::sqrt(whole), std::sqrt(lost)};
  }
};

__device__ __forceinline__ Lengths Longer(Lengths a, Lengths b) {
  return {Larger(a.whole, b.whole), Larger(a.lost, b.lost)};
}

// Rounds a lane's part of one line, and measures it.
class LineRounder {
 public:
  __device__ __forceinline__ unsigned Round(float low, float high) {
    const unsigned pair = PackBfloat16(low, high);
    Measure(low, BitCast<float>(pair << 16));
    Measure(high, BitCast<float>(pair & 0xFFFF0000U));
    return pair;
  }

  __device__ __forceinline__ Squares Finish() const {
    constexpr float kUnderflow = 0x1p-100F;
    const float floor = (bits_ << 1) != 0 ? kUnderflow : 0;
    return MergeLanes(Squares{whole_ + floor, lost_ + floor}, 1, kQuad,
                      [](Squares a, Squares b) { return a + b; });
  }

 private:
  __device__ __forceinline__ void Measure(float value, float rounded) {
    whole_ = std::fma(value, value, whole_);
    lost_ = std::fma(value - rounded, value - rounded, lost_);
    bits_ |= BitCast<unsigned>(value);
  }

  float whole_ = 0;
  float lost_ = 0;
  unsigned bits_ = 0;
};

// Rounds a warp's 32 lines of one operand, into two fragments for each 16 steps of the depth.
class StripRounder {
 public:
  static constexpr int kOwn = kStripRows / 8;

  __device__ __forceinline__ StripRounder(const Lines<float>& lines, int64_t first, int64_t end,
                                          int depth)
      : lines_(lines.From(first + QuadIndex(), 0)),
        count_(AtMost(end - first, kStripRows) - QuadIndex()),
        depth_(depth),
        in_vectors_(lines.InVectors(depth)) {}

  // Calls keep(fragment's number along the depth, pairs), with two pairs for each of a lane's
  // lines.
  template <typename Keep>
  __device__ __forceinline__ void Round(int first, int end, const Keep& keep) {
    if (in_vectors_) {
      return RoundBy<4>(first, end, keep,
                        [](const float* line, int k) { return Vector<float>::Load(line + k); });
    }
    RoundBy<1>(first, end, keep, [&](const float* line, int k) {
      Vector<float> four;
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        four.values[i] = k + i < depth_ ? line[(k + i) * lines_.depth_stride] : 0;
      return four;
    });
  }

  __device__ __forceinline__ Squares Finish(int own) const { return rounders_[own].Finish(); }

 private:
  template <int kInFlight, typename Keep, typename Load>
  __device__ __forceinline__ void RoundBy(int first, int end, const Keep& keep, const Load& load) {
#pragma unroll 1
    for (; first < end; first += kInFlight) {
      Vector<float> fours[kInFlight][kOwn];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int k = (first + i) * kSide + LaneIndex() % kQuad * kQuad;
#pragma unroll
        for (int own = 0; own < kOwn; ++own) {
          const bool exists = own * 8 < count_ && k < depth_ && first + i < end;
          fours[i][own] = exists ? load(lines_.At(own * 8, 0), k) : Vector<float>{};
        }
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= end) break;
        unsigned pairs[kOwn][2];
#pragma unroll
        for (int own = 0; own < kOwn; ++own) {
          const float* four = fours[i][own].values;
          pairs[own][0] = rounders_[own].Round(four[0], four[1]);
          pairs[own][1] = rounders_[own].Round(four[2], four[3]);
        }
        keep(first + i, pairs);
      }
    }
  }

  Lines<float> lines_;
  int count_;
  int depth_;
  bool in_vectors_;
  LineRounder rounders_[kOwn];
};

using Pairs = unsigned[StripRounder::kOwn][2];

constexpr int kGroupStrips = kBoundGroup / kStripRows;
// How many uint4 hold one step of a strip of queries, and of a group of items.
constexpr int kStripStep = 2 * kWarpLanes;
constexpr int kGroupStep = kGroupFragments * kWarpLanes;

// Stores one step of a group's `strip`-th 32 items. The tensor cores give lane t of a quad columns
// 2t and 2t + 1 of each tile of 8. So item 32t + 2j + e becomes column 2t + e of tile j, and the
// lane gets the sums of 32 neighbouring items, which are whole parts.
__device__ __forceinline__ void StoreItems(const Pairs& pairs, int strip, uint4* step) {
  struct alignas(8) Half {
    unsigned pairs[2];
  };
  const int lane = (2 * strip + QuadIndex() % 2) * kQuad + LaneIndex() % kQuad;
#pragma unroll
  for (int own = 0; own < StripRounder::kOwn; ++own) {
    const int tile = own * 4 + QuadIndex() / 2;
    reinterpret_cast<Half*>(step + tile / 2 * kWarpLanes +
                            lane)[tile % 2] = {{pairs[own][0], pairs[own][1]}};
  }
}

}  // namespace mxpool::screen
