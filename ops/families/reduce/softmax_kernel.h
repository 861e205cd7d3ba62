// A row's softmax needs its largest value and the sum of exp(value - largest). Each block of the
// row gives its own pair, and those are folded as doubles: in order, or on a GPU in pairs.
#pragma once

#include <cmath>
#include <cstdint>

#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

constexpr int64_t kSoftmaxBlock = 256;
constexpr int64_t kGpuSoftmaxBlock = 128;
// The CPU normalises this many neighbours at a time, where the axis is not the last.
constexpr int64_t kSoftmaxStrip = 1024;
// Up to this length, one block of a GPU's threads sums a row and normalises it.
constexpr int64_t kLongestShortRow = 32768;

inline int64_t SoftmaxBlocks(Context context, int64_t columns) {
  return CeilDiv(columns, context.is_gpu() ? kGpuSoftmaxBlock : kSoftmaxBlock);
}

// The sum is 1 + rest. Leaving out the largest value's own 1 preserves the digits of a small rest.
// The logarithm of a probability near 1 depends on those digits alone.
struct alignas(8) ExpSum {
  float largest;
  float rest;
};

struct RunningExpSum {
  double largest;
  double rest;
};

// What is subtracted before exp. A block of nothing but -inf then sums to 0, and not to NaN.
MXPOOL_HOST_DEVICE float ShiftFor(float largest) { return largest == -INFINITY ? 0 : largest; }

// Below this, exp gives 0.
constexpr float kExpUnderflows = -105;

// What values are multiplied or divided by before they are summed.
struct Temperature {
  float scalar = 1;
  bool divides = false;
};

// `values` is (rows, columns), with a row every `row_stride`. `partials` has a row every
// `partials_stride`.
struct ExpSumTask {
  const float* values;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  ExpSum* partials;
  int64_t partials_stride;
  Temperature temperature = {};  // on the CPU alone
};

struct FoldExpSums {
  ExpSum* partials;  // (rows, blocks)
  int64_t blocks;
  RunningExpSum* totals;
  ExpSum* out;    // null unless the rows end here
  int64_t piece;  // how many folds of these rows came before

  void operator()(int64_t row) const {
    RunningExpSum total = piece == 0 ? RunningExpSum{-INFINITY, 0} : totals[row];
    for (int64_t block = 0; block < blocks; ++block) {
      const ExpSum part = partials[row * blocks + block];
      if (part.largest > total.largest) {
        total = {part.largest,
                 (1 + total.rest) * std::exp(total.largest - part.largest) + part.rest};
      } else {
        const double shift = ShiftFor(static_cast<float>(total.largest));
        total.rest += (1.0 + part.rest) * std::exp(part.largest - shift);
      }
    }
    totals[row] = total;
    if (out != nullptr)
      out[row] = {static_cast<float>(total.largest), static_cast<float>(total.rest)};
  }
};

// Turns scores into probabilities, or their logarithms.
struct NormaliseTask {
  const float* scores;
  float* out;  // may equal `scores`
  int64_t rows;
  int64_t columns;
  const ExpSum* sums;  // null for whole short rows on a GPU
  bool logarithm;
  int64_t inner = 1;  // on the CPU alone: scores are (rows, columns, inner), and sums (rows, inner)
};

void SumExpsOnCpu(const ExpSumTask& task);
void SumExpsOnGpu(Stream& stream, const ExpSumTask& task);
void FoldExpSumsOnGpu(Stream& stream, int64_t rows, const FoldExpSums& fold);
void NormaliseOnCpu(const NormaliseTask& task);
void NormaliseOnGpu(Stream& stream, const NormaliseTask& task);

}  // namespace mxpool
