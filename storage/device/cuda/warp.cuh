// How the threads of a warp share work.
#pragma once

#include <cuda_runtime.h>

#include <cstring>

#include "storage/base/arithmetic.h"

namespace mxpool {

constexpr int kWarpLanes = 32;

__device__ __forceinline__ int ThreadIndex() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int LaneIndex() { return static_cast<int>(threadIdx.x % kWarpLanes); }
__device__ __forceinline__ int WarpIndex() { return static_cast<int>(threadIdx.x / kWarpLanes); }

// `count`, clamped to [0, most].
MXPOOL_HOST_DEVICE int AtMost(int64_t count, int most) {
  return count < 0 ? 0 : static_cast<int>(count < most ? count : most);
}

// What one 16-byte access moves.
template <typename T>
struct alignas(16) Vector {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];

  // Loads from global memory, which the kernel must not also write.
  __device__ __forceinline__ static Vector Load(const T* aligned) {
    const uint4 bits = __ldg(reinterpret_cast<const uint4*>(aligned));
    Vector vector;
    memcpy(&vector, &bits, sizeof(bits));
    return vector;
  }
};

template <typename T>
__device__ __forceinline__ T ShuffleXor(T value, int distance) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(~0U, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Merges in pairs the lanes whose numbers differ only in the bits from `nearest` to `end`, both
// powers of two. The whole warp must call it.
template <typename T, typename Merge>
__device__ __forceinline__ T MergeLanes(T value, int nearest, int end, const Merge& merge) {
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    if (distance >= nearest && distance < end) value = merge(value, ShuffleXor(value, distance));
  }
  return value;
}

// Sixteen threads that share a group of up to 128 neighbouring values of a row: member m holds
// values m, m + 16, and so on. A warp's two teams alternate lanes, because shared memory serves a
// 16-byte load in half the cycles if neighbouring lanes read the same address.
struct Team {
  static constexpr int kMembers = 16;
  static constexpr int kOwn = 8;
  static constexpr int kGroup = kMembers * kOwn;

  __device__ __forceinline__ static int Member() { return LaneIndex() / 2; }
  __device__ __forceinline__ static int Number() { return WarpIndex() * 2 + LaneIndex() % 2; }
  __device__ __forceinline__ static int Place(int own) { return Member() + own * kMembers; }

  template <typename T>
  __device__ __forceinline__ static void Load(const T* group, int count, T padding,
                                              T (&values)[kOwn]) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) values[i] = Place(i) < count ? group[Place(i)] : padding;
  }

  // Merges each member's own values in order, and then the members' totals in pairs.
  template <typename T, typename Merge>
  __device__ __forceinline__ static T Fold(const T (&values)[kOwn], const Merge& merge) {
    T total = values[0];
#pragma unroll
    for (int i = 1; i < kOwn; ++i) total = merge(total, values[i]);
    return MergeLanes(total, 2, kWarpLanes, merge);
  }
};

// The i-th group of a matrix, in row-major order. `count` is 0 if i is past the last group.
struct RowGroup {
  static int64_t Count(int64_t rows, int64_t columns) {
    return rows * CeilDiv<int64_t>(columns, Team::kGroup);
  }

  __device__ __forceinline__ RowGroup(int64_t i, int64_t rows, int64_t columns) {
    const Division place = Divide(i, CeilDiv<int64_t>(columns, Team::kGroup));
    row = place.quotient;
    first = place.remainder * Team::kGroup;
    count = row < rows ? AtMost(columns - first, Team::kGroup) : 0;
  }

  int64_t row;
  int64_t first;
  int count;
};

}  // namespace mxpool
