// The GPU's product where one side has few lines, so that reading the other side is all the cost.
#pragma once

#include <cmath>

#include "ops/families/linear/product_operands.cuh"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/ptx.cuh"

namespace mxpool {

// One warp's shared memory. Each lane multiplies one of 32 lines by kFew others. A chain has to run
// in one thread, so the warp loads the lines together into this memory, where each lane then reads
// its own.
template <typename T, int kFew>
struct WarpProduct {
  static constexpr int kSteps = 128 / sizeof(T);
  static constexpr int kWide = Vector<T>::kSize;
  static constexpr int kVectors = kSteps / kWide;

  Vector<T> many[kWarpLanes][kVectors + 1];  // the spare vector avoids bank conflicts
  Vector<T> few[kFew][kVectors];

  // Adds the chains in order. `bias(i)` returns the bias for this lane's product with the i-th of
  // the few lines.
  template <typename Bias>
  __device__ __forceinline__ void Run(const Lines<T>& lanes, int lane_count, const Lines<T>& others,
                                      int other_count, int depth, bool has_bias, const Bias& bias,
                                      T (&totals)[kFew]) {
    const bool in_vectors = lanes.InVectors(depth);
    const auto fetch = [&](int k, int steps) {
      Fetch(many, lanes.From(0, k), lane_count, steps, in_vectors);
    };
    RunFetching(fetch, lane_count, others, other_count, depth, has_bias, bias, totals);
  }

  // The same for lines that lie anywhere. `fetch(k, steps)` starts copying those steps to `many`.
  template <typename FetchMany, typename Bias>
  __device__ __forceinline__ void RunFetching(const FetchMany& fetch, int lane_count,
                                              const Lines<T>& others, int other_count, int depth,
                                              bool has_bias, const Bias& bias, T (&totals)[kFew]) {
    T sums[kFew] = {};
#pragma unroll
    for (T& total : totals) total = -0.0F;
    for (int k = 0; k < depth; k += kSteps) {
      if (k % kChainLength == 0 && k > 0) {
#pragma unroll
        for (int i = 0; i < kFew; ++i) {
          totals[i] += sums[i];
          sums[i] = 0;
        }
      }
      const int steps = AtMost(depth - k, kSteps);
      __syncwarp();
      fetch(k, steps);
      Fetch(few, others.From(0, k), other_count, steps, false);
      AwaitCopies();
      __syncwarp();
      Multiply(steps, sums);
    }
#pragma unroll
    for (int i = 0; i < kFew; ++i) {
      if (has_bias && LaneIndex() < lane_count && i < other_count) sums[i] += bias(i);
      totals[i] += sums[i];
    }
  }

  template <int kLines, int kPitch>
  __device__ __forceinline__ static void Fetch(Vector<T> (&to)[kLines][kPitch],
                                               const Lines<T>& from, int lines, int steps,
                                               bool in_vectors) {
    const int lane = LaneIndex();
    if (kLines == kWarpLanes && in_vectors) {
      const int vector = lane % kVectors;
#pragma unroll
      for (int first = 0; first < kLines; first += kWarpLanes / kVectors) {
        const int line = first + lane / kVectors;
        const T* source = from.values + line * from.line_stride + vector * kWide;
        CopyAsync(line < lines && vector * kWide < steps, &to[line][vector],
                  reinterpret_cast<const Vector<T>*>(source));
      }
      return;
    }
    const bool along_depth = from.depth_stride == 1;
#pragma unroll 1
    for (int i = lane; i < kLines * kSteps; i += kWarpLanes) {
      const int line = along_depth ? i / kSteps : i % kLines;
      const int k = along_depth ? i % kSteps : i / kLines;
      CopyAsync(line < lines && k < steps, &to[line][k / kWide].values[k % kWide],
                from.At(line, k));
    }
  }

  __device__ __forceinline__ void Multiply(int steps, T (&sums)[kFew]) const {
#pragma unroll 1
    for (int vector = 0; vector < steps / kWide; ++vector) {
      const Vector<T> own = many[LaneIndex()][vector];
#pragma unroll
      for (int i = 0; i < kFew; ++i) {
        const Vector<T> other = few[i][vector];
#pragma unroll
        for (int j = 0; j < kWide; ++j) sums[i] = std::fma(own.values[j], other.values[j], sums[i]);
      }
    }
#pragma unroll 1
    for (int j = 0; j < steps % kWide; ++j) {
      const T own = many[LaneIndex()][steps / kWide].values[j];
#pragma unroll
      for (int i = 0; i < kFew; ++i)
        sums[i] = std::fma(own, few[i][steps / kWide].values[j], sums[i]);
    }
  }
};

constexpr int kWarpsPerBlock = kBlockThreads / kWarpLanes;
// How many of the few lines a warp takes at once, unless there is only one.
constexpr int kThinLines = kWarpsPerBlock;

}  // namespace mxpool
