// Lines of a matrix in shared memory, on their way in or out, laid out as in global memory.
#pragma once

#include "storage/device/cuda/ptx.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

template <typename T, int kLines, int kWidth>
struct SharedTile {
  static constexpr int kWide = Vector<T>::kSize;
  static constexpr int kVectors = kWidth / kWide;

  Vector<T> lines[kLines][kVectors + 1];  // the spare vector avoids bank conflicts

  // The block's kThreads start copying `count` lines of `width` values. The rest becomes zeros.
  template <int kThreads>
  __device__ __forceinline__ void Fetch(const T* values, int64_t stride, int count, int width) {
    static_assert(kThreads % kVectors == 0);
    constexpr int kApart = kThreads / kVectors;
    const int first = ThreadIndex() / kVectors;
    const int vector = ThreadIndex() % kVectors;
    const int own = width - vector * kWide;
    const T* source = values + first * stride + vector * kWide;
    if (AddressOf(values) % 16 == 0 && (stride | width) % kWide == 0) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
#else
#pragma unroll 2  // here each copy in flight takes registers
#endif
      for (int above = 0; above < kLines; above += kApart, source += kApart * stride) {
        if (above + kApart > kLines && first + above >= kLines) break;
        const bool is_inside = first + above < count && own > 0;
        Vector<T>* target = &lines[first + above][vector];
        CopyAsync(is_inside, target, reinterpret_cast<const Vector<T>*>(source));
        if (!is_inside) *reinterpret_cast<uint4*>(target) = make_uint4(0, 0, 0, 0);
      }
      return;
    }
#pragma unroll 1
    for (int line = first; line < kLines; line += kApart, source += kApart * stride) {
      Vector<T> gathered;
#pragma unroll
      for (int i = 0; i < kWide; ++i)
        gathered.values[i] = line < count && i < own ? source[i] : T{};
      lines[line][vector] = gathered;
    }
  }
};

// Some lines of a warp's results on their way to global memory. Lanes bring them in pairs from
// anywhere, and take them out in order, by a loop that stays small.
template <int kLines, int kWidth>
struct Staged {
  struct alignas(8) Pair {
    float values[2];
  };
  Pair lines[kLines][kWidth / 2 + 4];  // the spare pairs avoid bank conflicts

  __device__ __forceinline__ void Put(int line, int even_column, float first, float second) {
    lines[line][even_column / 2] = {{first, second}};
  }

  // Calls visit(line, column, value, fetch(line, column)) for those within `count` lines of
  // `width`. Several fetches are in flight at a time.
  template <typename Fetch, typename Visit>
  __device__ __forceinline__ void ForEach(int count, int width, const Fetch& fetch,
                                          const Visit& visit) const {
    constexpr int kBatch = 4;
#pragma unroll 1
    for (int top = 0; top < AtMost(count, kLines); top += kBatch) {
#pragma unroll 1
      for (int column = LaneIndex(); column < AtMost(width, kWidth); column += kWarpLanes) {
        float fetched[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) fetched[i] = top + i < count ? fetch(top + i, column) : 0;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (top + i < count)
            visit(top + i, column, lines[top + i][column / 2].values[column % 2], fetched[i]);
        }
      }
    }
  }
};

}  // namespace mxpool
