// The two sweeps of a softmax's loss over a layer's classes. Each takes two products, sums in
// float32, and holds only a tile of the scores.
//
// The first sweep gives each row its largest score, the sum of the other classes' exponentials, and
// the sum of those classes' weights, each times its exponential. "Other" means all but the label,
// which is left out to keep precision when its probability is near 1. The second sweep gives each
// class the gradient of its weights and bias.
//
// The sweeps mirror each other, as attention does with the same keys and values. A unit of work
// owns some lines of one operand, and sees the lines of the other pass. It turns their scores into
// factors, and adds each passing line, times its factor, to each owned line's sum. Instructions for
// 16-bit operands take the factors in 16 bits too.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "ops/engine/expr/workspace.h"
#include "ops/engine/region/region.h"
#include "ops/families/linear/product_parts.h"

namespace mxpool {

// The first sweep sums a block of classes at a time, and folds those sums in order as doubles.
constexpr int64_t kClassBlock = 4096;
// How many lines a thread of the CPU owns at a time.
constexpr int64_t kOwnLines = kWidestPanel;

// Turns a score s into limit * tanh(s / limit), unless the limit is 0.
struct Softcap {
  static Softcap Of(double limit) {
    return {static_cast<float>(limit), limit > 0 ? static_cast<float>(1 / limit) : 0};
  }

  MXPOOL_HOST_DEVICE bool is_set() const { return limit > 0; }
  MXPOOL_HOST_DEVICE float operator()(float score) const {
    return limit * std::tanh(score * inverse);
  }
  // The derivative, from the result. It is 0 for the -inf that marks a class as left out.
  MXPOOL_HOST_DEVICE float Slope(float capped) const {
    return std::fmax(std::fma(-capped * inverse, capped * inverse, 1.0F), 0.0F);
  }

  float limit;
  float inverse;
};

// Some classes of a layer, and some rows of its input.
struct LayerPart {
  DType dtype;  // of both operands. Only the CPU takes lines in another format, for float32
  FloatLines data;
  int64_t rows;
  FloatLines weight;
  const float* bias;  // may be null
  int64_t classes;
  int64_t depth;
  const int32_t* labels;
  Softcap cap;
};

// What a block of classes says of a row. The label's own class is left out.
struct BlockFacts {
  float largest;  // at least -FLT_MAX, so that it can be subtracted from -inf
  float others;
  int32_t ahead;  // classes that come before the label, in top-k's order
  int32_t best;
};

// What a row's totals so far, and a block's sums, are multiplied by before they are added.
struct FoldFactors {
  double kept;
  double added;
};

// A row's totals are these columns, and then perhaps `depth` summed weights.
enum RowTotal { kLargest, kOthers, kAhead, kBest, kRowTotals };

enum class RowMode {
  kPlain,
  kRanked,  // also finds `ahead` and `best`
  // For smoothed labels under a softcap. Every exponential counts as 1, and `others` sums the
  // scores. The labels' scores must be given as 0.
  kUniform,
};

struct RowSweep {
  LayerPart layer;
  RowMode mode;
  int64_t first_class;
  int64_t block_length;
  const float* label_scores;
  BlockFacts* facts;     // (blocks, rows)
  FoldFactors* factors;  // (blocks, rows)
  float* weights;        // (blocks, rows, depth), or null if they are not wanted
  double* totals;        // of the classes before `first_class`

  MXPOOL_HOST_DEVICE int64_t blocks() const { return CeilDiv(layer.classes, block_length); }
  MXPOOL_HOST_DEVICE double* TotalsOf(int64_t row) const {
    return totals + row * (kRowTotals + (weights != nullptr ? layer.depth : 0));
  }
};

// Adds the blocks' facts to the totals, and writes the factors. One call for each row.
struct FoldFacts {
  RowSweep sweep;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    double* own = sweep.TotalsOf(row);
    const bool is_first = sweep.first_class == 0;
    double largest = is_first ? sweep.label_scores[row] : own[kLargest];
    double best = is_first ? sweep.layer.labels[row] : own[kBest];
    double others = is_first ? 0 : own[kOthers];
    double ahead = is_first ? 0 : own[kAhead];
    for (int64_t at = row; at < sweep.blocks() * sweep.layer.rows; at += sweep.layer.rows) {
      const BlockFacts next = sweep.facts[at];
      const bool rises = next.largest > largest;
      const double ratio = std::exp(-std::fabs(next.largest - largest));
      const FoldFactors factors{rises ? ratio : 1, rises ? 1 : ratio};
      if (rises || (next.largest == largest && next.best < best)) best = next.best;
      if (rises) largest = next.largest;
      others = others * factors.kept + next.others * factors.added;
      ahead += next.ahead;
      sweep.factors[at] = factors;
    }
    own[kLargest] = largest;
    own[kOthers] = others;
    own[kAhead] = ahead;
    own[kBest] = best;
  }
};

// Adds the blocks' summed weights to the totals, after FoldFacts. One call for each `run` columns.
struct FoldWeights {
  static constexpr int kBlocksPerSm = 2;

  RowSweep sweep;
  int64_t run;  // 1, or the depth

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t depth = sweep.layer.depth;
    const auto [row, column] = Divide(i * run, depth);
    double* own = sweep.TotalsOf(row) + kRowTotals + column;
    for (int64_t at = row; at < sweep.blocks() * sweep.layer.rows; at += sweep.layer.rows) {
      const bool is_first = sweep.first_class == 0 && at == row;
      const FoldFactors factors = sweep.factors[at];
      const float* part = sweep.weights + at * depth + column;
      for (int64_t k = 0; k < run; ++k)
        own[k] = (is_first ? 0 : own[k] * factors.kept) + part[k] * factors.added;
    }
  }
};

// A capped score's gradient is exp(score - shift) * scale - floor, or `of_label` at the row's
// label.
struct RowTerms {
  float shift;
  float scale;
  float floor;
  float of_label;
};

struct ClassSweep {
  LayerPart layer;
  Axis numbers;  // of the classes
  const RowTerms* terms;
  const float* bound;  // on the size of any score's gradient. Given only for float16
  float* of_weight;    // (classes, depth), or null
  float* of_bias;      // may be null
  std::byte* rounded;  // of_weight in the layer's dtype, instead. See RoundsOnGpu
  bool accumulates;    // to the results of earlier rows. Only on a GPU

  ClassSweep Rows(int64_t first, int64_t count) const {
    ClassSweep part = *this;
    part.layer.data = layer.data.From(first);
    part.layer.rows = count;
    part.layer.labels += first;
    part.terms += first;
    part.accumulates = first > 0;
    return part;
  }
};

// For a sweep with this many units of work. Fewer threads work if the scratch is for fewer.
size_t SweepScratchOnCpu(int64_t units, int64_t depth);
void SweepRowsOnCpu(const RowSweep& sweep, Workspace workspace);
void SweepClassesOnCpu(const ClassSweep& sweep, Workspace workspace);

// Up to a depth, a GPU holds the scores in registers and needs no scratch.
inline bool IsFusedOnGpu(DType dtype, int64_t depth) {
  return depth <= (dtype == DType::kFloat32 ? 128 : 256);
}
// The most lines that pass before a fused kernel's sums go to memory, to bound their rounding.
constexpr int64_t kLongestPass = 8 * kClassBlock;
// Whether the second sweep can round its results itself.
inline bool RoundsOnGpu(DType dtype, int64_t rows, int64_t depth) {
  return dtype != DType::kFloat32 && IsFusedOnGpu(dtype, depth) && rows <= kLongestPass;
}
void FuseRowsOnGpu(Stream& stream, const RowSweep& sweep);
void FuseClassesOnGpu(Stream& stream, const ClassSweep& sweep);

// These call the fused kernels if they can. In a deeper layer the scores pass through scratch,
// between two plain products, and the first sweep takes one block.
Scratch SweepScratchOnGpu(DType dtype, int64_t owned, int64_t passing, int64_t depth);
void SweepRowsOnGpu(const RowSweep& sweep, Workspace workspace);
void SweepClassesOnGpu(const ClassSweep& sweep, Workspace workspace);

}  // namespace mxpool
