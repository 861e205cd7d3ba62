// A product's operands as the GPU's kernels see them.
#pragma once

#include "ops/families/linear/product_kernel.h"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

// Rows of the left operand, or columns of the right one. One of the two strides is 1.
template <typename T>
struct Lines {
  const T* values;
  int64_t line_stride;
  int64_t depth_stride;

  MXPOOL_HOST_DEVICE const T* At(int64_t line, int64_t k) const {
    return values + line * line_stride + k * depth_stride;
  }
  MXPOOL_HOST_DEVICE Lines From(int64_t line, int64_t k) const {
    return {At(line, k), line_stride, depth_stride};
  }
  // Whether each line is a whole number of aligned vectors.
  MXPOOL_HOST_DEVICE bool InVectors(int depth) const {
    return depth_stride == 1 && AddressOf(values) % 16 == 0 &&
           (line_stride | depth) % Vector<T>::kSize == 0;
  }
};

template <typename T>
struct Operands {
  Lines<T> left;
  Lines<T> right;
  const T* bias;
  int depth;

  // For a task of one matrix, with all of its chains.
  MXPOOL_HOST_DEVICE static Operands Of(const ProductTask& task) {
    return {
        {reinterpret_cast<const T*>(task.left), task.left_row_stride, 1},
        {reinterpret_cast<const T*>(task.right), task.right_column_stride, task.right_depth_stride},
        reinterpret_cast<const T*>(task.bias),
        static_cast<int>(task.depth)};
  }

  // A slice is one chain of one matrix of the batch. Slices are numbered as (chain, matrix).
  MXPOOL_HOST_DEVICE static Operands OfSlice(const ProductTask& task, int64_t slice) {
    const auto [chain, matrix] = Divide(slice, task.batch);
    const int64_t first = chain * kChainLength;
    Operands operands = Of(task);
    operands.left = operands.left.From(matrix * task.rows, first);
    operands.right.values = operands.right.At(0, first) + matrix * task.right_batch_stride;
    operands.depth = AtMost(task.depth - first, kChainLength);
    if (first + kChainLength < task.depth) operands.bias = nullptr;
    return operands;
  }
};

// Up to this many rows, or columns, a tile would be mostly padding.
constexpr int64_t kMostThinLines = 32;

}  // namespace mxpool
