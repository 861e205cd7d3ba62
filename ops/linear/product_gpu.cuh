// The GPU's product. Each result goes, still in a register, to a sink:
//
//   auto state = sink.BeginRow(row, first column);   sink.Take(state, row, column, value);
#pragma once

#include <cmath>

#include "ops/core/copy_plan.h"
#include "ops/linear/product_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

// A thread an element: for a few rows or columns, and for doubles.
template <typename T, typename Sink>
struct PlainProduct {
  ProductTask task;
  Sink sink;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, column] = Divide(i, task.columns);
    const T* left = reinterpret_cast<const T*>(task.left) + row * task.left_row_stride;
    const T* right = reinterpret_cast<const T*>(task.right) + column * task.right_column_stride +
                     Divide(row, task.rows).quotient * task.right_batch_stride;
    T sum = 0;
    for (int k = 0; k < task.depth; ++k)
      sum = std::fma(left[k], right[k * task.right_depth_stride], sum);
    if (task.bias != nullptr) sum += reinterpret_cast<const T*>(task.bias)[column];
    sink.Take(sink.BeginRow(row, column), row, column, sum);
  }
};

// A block takes 128 rows by 128 columns through shared memory, and each thread 8 by 8 of them.
template <typename Sink>
struct TiledProduct {
  static constexpr int kSide = 128;
  static constexpr int kStep = 16;
  static constexpr int kOwn = 8;
  static constexpr int kPitch = kSide + 4;  // spreads a column over the banks

  ProductTask task;
  Sink sink;

  // A thread's places come in two runs of four, so that a warp reads without conflicts.
  __device__ __forceinline__ static int Place(int owner, int number) {
    return number / 4 * (kSide / 2) + owner * 4 + number % 4;
  }

  // A thread's share of kStep steps of one operand, on its way from global to shared memory.
  // Neighbouring threads read neighbouring addresses.
  struct Share {
    static constexpr int kCount = kSide * kStep / kBlockThreads;

    const float* source;
    int64_t across;
    int64_t along;
    int lines;
    float padding;
    float values[kCount];

    __device__ __forceinline__ int Line(int i) const {
      return along == 1 ? threadIdx.x / kStep + i * (kBlockThreads / kStep) : threadIdx.x % kSide;
    }
    __device__ __forceinline__ int Step(int i) const {
      return along == 1 ? threadIdx.x % kStep : threadIdx.x / kSide + i * (kBlockThreads / kSide);
    }

    __device__ __forceinline__ void Fetch(int first, int depth) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int k = first + Step(i);
        values[i] = Line(i) < lines && k < depth ? source[Line(i) * across + k * along] : padding;
      }
    }

    __device__ __forceinline__ void Stage(float (*staged)[kPitch]) const {
#pragma unroll
      for (int i = 0; i < kCount; ++i) staged[Step(i)][Line(i)] = values[i];
    }
  };

  // Blocks that follow each other share their columns, which are then read from memory once.
  __device__ __forceinline__ void operator()(int64_t i) const {
    alignas(16) __shared__ float lefts[kStep][kPitch];
    alignas(16) __shared__ float rights[kStep][kPitch];
    const auto [rest, row_tile] = Divide(i / kBlockThreads, CeilDiv<int64_t>(task.rows, kSide));
    const auto [batch, column_tile] = Divide(rest, CeilDiv<int64_t>(task.columns, kSide));
    const int64_t first_row = batch * task.rows + row_tile * kSide;
    const int64_t first_column = column_tile * kSide;
    const int rows = AtMostSide(task.rows - row_tile * kSide);
    const int columns = AtMostSide(task.columns - first_column);
    const float* left =
        reinterpret_cast<const float*>(task.left) + first_row * task.left_row_stride;
    const float* right = reinterpret_cast<const float*>(task.right) +
                         batch * task.right_batch_stride + first_column * task.right_column_stride;
    const int x = threadIdx.x % 16;
    const int y = threadIdx.x / 16;

    float sums[kOwn][kOwn] = {};
    // Padding multiplies to -0, and adding that changes no sum, not even -0.
    Share of_left{left, task.left_row_stride, 1, rows, -0.0F, {}};
    Share of_right{right, task.right_column_stride, task.right_depth_stride, columns, 0, {}};
    const auto depth = static_cast<int>(task.depth);
    of_left.Fetch(0, depth);
    of_right.Fetch(0, depth);
    for (int first = 0; first < depth; first += kStep) {
      of_left.Stage(lefts);
      of_right.Stage(rights);
      __syncthreads();
      of_left.Fetch(first + kStep, depth);  // in flight during the arithmetic
      of_right.Fetch(first + kStep, depth);
#pragma unroll 4
      for (int k = 0; k < kStep; ++k) {
#pragma unroll
        for (int r = 0; r < kOwn; ++r) {
#pragma unroll
          for (int c = 0; c < kOwn; ++c) {
            sums[r][c] = std::fma(lefts[k][Place(y, r)], rights[k][Place(x, c)], sums[r][c]);
          }
        }
      }
      __syncthreads();
    }

    const auto* bias = reinterpret_cast<const float*>(task.bias);
#pragma unroll
    for (int r = 0; r < kOwn; ++r) {
      if (Place(y, r) >= rows) continue;
      const auto state = sink.BeginRow(first_row + Place(y, r), first_column);
#pragma unroll
      for (int c = 0; c < kOwn; ++c) {
        const int64_t column = first_column + Place(x, c);
        if (Place(x, c) >= columns) continue;
        sink.Take(state, first_row + Place(y, r), column,
                  bias != nullptr ? sums[r][c] + bias[column] : sums[r][c]);
      }
    }
  }

  __device__ __forceinline__ static int AtMostSide(int64_t count) {
    return count < kSide ? static_cast<int>(count) : kSide;
  }
};

template <typename T, typename Sink>
void LaunchProduct(Stream& stream, const ProductTask& task, const Sink& sink) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t kSide = TiledProduct<Sink>::kSide;
    constexpr int64_t kWorthATile = 8;
    if (task.rows >= kWorthATile && task.columns >= kWorthATile) {
      const int64_t tiles = task.batch * CeilDiv(task.rows, kSide) * CeilDiv(task.columns, kSide);
      return ForEachOnGpu(stream, tiles * kBlockThreads, TiledProduct<Sink>{task, sink});
    }
  }
  ForEachOnGpu(stream, task.batch * task.rows * task.columns, PlainProduct<T, Sink>{task, sink});
}

}  // namespace mxpool
