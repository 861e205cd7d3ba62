// Products of float16 or bfloat16 on tensor cores, in squares of 16 by 16 that a warp holds.
//
// Lane 4g + t holds a square of operands as a uint4 of pairs: steps 2t and 2t + 1 of lines g and
// g + 8, and then the same 8 steps further on. It holds the same places of a square of sums.
#pragma once

#include <cmath>
#include <type_traits>

#include "ops/engine/expr/float_lines.h"
#include "ops/families/linear/shared_tile.cuh"

namespace mxpool {

constexpr int kSquare = 16;

// The square whose first line and first step are these, in a tile whose lines run along the depth.
template <typename Tile>
__device__ __forceinline__ uint4 SquareAlong(const Tile& tile, int line, int step) {
  return LoadSquares<false>(&tile.lines[line + LaneIndex() % 16][step / 8 + LaneIndex() / 16]);
}

// The same in a tile that has a line for each step.
template <typename Tile>
__device__ __forceinline__ uint4 SquareAcross(const Tile& tile, int line, int step) {
  const uint4 own =
      LoadSquares<true>(&tile.lines[step + LaneIndex() % 16][line / 8 + LaneIndex() / 16]);
  return make_uint4(own.x, own.z, own.y, own.w);
}

// Two floats, each rounded to the nearest T.
template <typename T>
__device__ __forceinline__ unsigned PackPair(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    return PackHalves(low, high);
  } else {
    if (HasBfloat16()) return PackBfloat16(low, high);
    return Bfloat16::From(low).bits | unsigned{Bfloat16::From(high).bits} << 16;
  }
}

template <typename T>
__device__ __forceinline__ T RoundedTo(float factor) {
  if constexpr (kIsNarrowFloat<T>) {
    return {static_cast<uint16_t>(PackPair<T>(factor, 0))};
  } else {
    return factor;
  }
}

struct SquareOfSums {
  float halves[2][4];

  // A lane has 2 rows, and 4 columns of each.
  __device__ __forceinline__ static int Row(int i) { return LaneIndex() / 4 + 8 * i; }
  __device__ __forceinline__ static int Column(int j) {
    return LaneIndex() % 4 * 2 + j % 2 + j / 2 * 8;
  }
  __device__ __forceinline__ float& At(int i, int j) { return halves[j / 2][2 * i + j % 2]; }

  template <typename T>
  __device__ __forceinline__ void AddProduct(const uint4& rows, const uint4& columns) {
    if constexpr (std::is_same_v<T, Half>) {
      MultiplyHalfTiles(halves[0], rows, columns.x, columns.z);
      MultiplyHalfTiles(halves[1], rows, columns.y, columns.w);
    } else if (HasBfloat16()) {
      MultiplyTiles(halves[0], rows, columns.x, columns.z);
      MultiplyTiles(halves[1], rows, columns.y, columns.w);
    } else {
      AddByShuffles(rows, columns);
    }
  }

  // The sums, rounded, as the rows of another product.
  template <typename T>
  __device__ __forceinline__ uint4 AsOperand() const {
    const auto pack = [](const float* two) { return PackPair<T>(two[0], two[1]); };
    return make_uint4(pack(halves[0]), pack(halves[0] + 2), pack(halves[1]), pack(halves[1] + 2));
  }

 private:
  // For tensor cores that lack bfloat16. Each turn is one step.
  __device__ __forceinline__ void AddByShuffles(const uint4& left, const uint4& right) {
#pragma unroll 1
    for (int turn = 0; turn < kSquare; ++turn) {
      const uint4 own = turn < 8 ? make_uint4(left.x, left.y, right.x, right.y)
                                 : make_uint4(left.z, left.w, right.z, right.w);
      const auto value_of = [&](unsigned pair, int line) {
        const unsigned theirs = __shfl_sync(~0U, pair, line % 8 * 4 + turn % 8 / 2);
        return BitCast<float>(theirs >> turn % 2 * 16 << 16);
      };
      const float rows[] = {value_of(own.x, Row(0)), value_of(own.y, Row(1))};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float column = value_of(j < 2 ? own.z : own.w, Column(j));
        At(0, j) = std::fma(rows[0], column, At(0, j));
        At(1, j) = std::fma(rows[1], column, At(1, j));
      }
    }
  }
};

// Calls visit(zero) with the type of a format of 16 bits.
template <typename Visit>
void VisitNarrow(FloatFormat format, const Visit& visit) {
  format == FloatFormat::kFloat16 ? visit(Half{}) : visit(Bfloat16{});
}

}  // namespace mxpool
