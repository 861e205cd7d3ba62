// Some lines of a matrix in shared memory, laid out as they are in global memory.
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
#pragma unroll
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

}  // namespace mxpool
