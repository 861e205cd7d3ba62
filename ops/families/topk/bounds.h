// A GPU's top-k first bounds the scores of each group of columns in each row, and then reads only
// the groups that could win. These kernels write the bounds.
#pragma once

#include "ops/families/topk/selector.h"

namespace mxpool {

constexpr int kBoundGroup = kGpuSoftmaxBlock;

inline int64_t BoundGroups(int64_t columns) { return CeilDiv<int64_t>(columns, kBoundGroup); }

// `bounds` is (rows, groups), in the scores' dtype. No score in a group is better than its bound.
void BoundStoredScores(Stream& stream, int64_t rows, const ScoreBlock& block, Order order,
                       std::byte* bounds);

// Computes every score, and so can fill in a softmax's `sums` on the way.
void BoundProductExactly(Stream& stream, const ProductTask& task, Order order, float* bounds,
                         const ExpSumTask* sums);

// The screen bounds a product's scores on tensor cores, for far less than computing them. Returns
// the size of the aligned scratch that ScreenProduct needs.
size_t ScreenScratchBytes(int64_t rows, int64_t depth);
void ScreenProduct(Stream& stream, const ProductTask& task, Order order, float* bounds,
                   std::byte* scratch);
// Readies the screen's kernel. False if the GPU, or the code that was built for it, is too old.
bool PrepareScreen(Stream& stream);
// Whether the screen passed its check when the stream's GPU started.
bool HasScreen(const Stream& stream);

}  // namespace mxpool
