// The two sweeps of a softmax's loss over the classes of a float32 layer. Each takes two products,
// and holds only a tile of the scores.
//
// The first sweep gives each row its largest score, the sum of the other classes' exponentials, and
// the sum of those classes' weights, each times its exponential. "Other" means all but the label,
// which is left out to keep precision when its probability is near 1. The second sweep gives each
// class the gradient of its weights and bias.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/engine/region/region.h"
#include "ops/families/linear/product_kernel.h"
#include "ops/families/reduce/softmax_kernel.h"

namespace mxpool {

// The first sweep sums this many classes at a time, and folds those sums in order as doubles.
constexpr int64_t kClassBlock = 4096;
// A score this far below its row's largest counts as 0, so that no product meets a subnormal.
constexpr float kNegligible = -69;

// How many rows, or classes, a tile has on the CPU.
constexpr int64_t kLossTileLines = 168;

// Some classes of a layer, and some rows of its input.
struct LayerPart {
  const float* data;  // (rows, depth)
  int64_t rows;
  const float* weight;  // (classes, depth)
  const float* bias;    // may be null
  int64_t classes;
  int64_t depth;
  const int32_t* labels;
};

struct BlockFacts {
  float largest;
  float others;
  int32_t ahead;  // classes that come before the label, in top-k's order
  int32_t best;
};

struct RowSweep {
  LayerPart layer;
  int64_t first_class;
  const float* label_scores;
  BlockFacts* facts;  // (blocks, rows)
  float* weights;     // (blocks, rows, depth)
};

// A row's totals are `depth` summed weights, and then these columns.
enum RowTotal { kLargest, kOthers, kAhead, kBest, kRowTotals };

// Adds the blocks' summed weights to the totals, one call for each row and column. FoldFacts then
// updates the other totals.
struct FoldWeights {
  RowSweep sweep;
  double* totals;  // (rows, depth + kRowTotals)

  MXPOOL_HOST_DEVICE int64_t blocks() const { return CeilDiv(sweep.layer.classes, kClassBlock); }
  MXPOOL_HOST_DEVICE const BlockFacts& facts(int64_t block, int64_t row) const {
    return sweep.facts[block * sweep.layer.rows + row];
  }

  // Folds `width` columns of a row, from `column` on. It must run before FoldFacts changes the
  // row's largest score.
  MXPOOL_HOST_DEVICE void Fold(int64_t row, int64_t column, int64_t width) const {
    const int64_t depth = sweep.layer.depth;
    double* own = totals + row * (depth + kRowTotals);
    double largest = sweep.first_class == 0 ? -INFINITY : own[depth + kLargest];
    for (int64_t block = 0; block < blocks(); ++block) {
      const double next = facts(block, row).largest;
      const bool is_first = sweep.first_class == 0 && block == 0;
      const double kept = next > largest ? std::exp(largest - next) : 1;
      largest = next > largest ? next : largest;
      const double added = std::exp(next - ShiftFor(static_cast<float>(largest)));
      const float* part = sweep.weights + (block * sweep.layer.rows + row) * depth;
      for (int64_t i = column; i < column + width; ++i)
        own[i] = (is_first ? 0 : own[i] * kept) + part[i] * added;
    }
  }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const Division place = Divide(i, sweep.layer.depth);
    Fold(place.quotient, place.remainder, 1);
  }
};

// Adds the blocks' BlockFacts to the totals, one call for each row.
struct FoldFacts {
  FoldWeights fold;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    double* own =
        fold.totals + row * (fold.sweep.layer.depth + kRowTotals) + fold.sweep.layer.depth;
    if (fold.sweep.first_class == 0) {
      own[kLargest] = -INFINITY;
      own[kOthers] = own[kAhead] = own[kBest] = 0;
    }
    for (int64_t block = 0; block < fold.blocks(); ++block) {
      const BlockFacts next = fold.facts(block, row);
      if (next.largest > own[kLargest]) {
        own[kOthers] *= std::exp(own[kLargest] - next.largest);
        own[kLargest] = next.largest;
        own[kBest] = next.best;
      }
      const double shift = ShiftFor(static_cast<float>(own[kLargest]));
      own[kOthers] += next.others * std::exp(next.largest - shift);
      own[kAhead] += next.ahead;
    }
  }
};

// A score's gradient is exp(score - shift) * scale, or `of_label` for the row's label.
struct ClassSweep {
  LayerPart layer;
  Axis numbers;             // of the classes
  const float* transposed;  // the data, as (depth, rows)
  const float* shifts;
  const float* scales;
  const float* of_labels;
  float* out;  // (classes, depth + 1), with the bias last
  bool wants_weights;
};

void SweepRowsOnCpu(const RowSweep& sweep);
void SweepClassesOnCpu(const ClassSweep& sweep);

// Sweeps one block of classes. `scores` is scratch of (rows, classes), and `ends` has room for the
// chains of the product of the scores and the weight.
void SweepRowsOnGpu(Stream& stream, const RowSweep& sweep, float* scores, std::byte* ends);
// `scores` is scratch of (classes, rows).
void SweepClassesOnGpu(Stream& stream, const ClassSweep& sweep, float* scores);

// The sweeps' products: (rows, depth) times a matrix that is (columns, depth), or (depth, columns).
inline ProductTask FloatProduct(const float* left, int64_t rows, int64_t left_stride, int64_t depth,
                                const float* right, int64_t columns, int64_t column_stride,
                                int64_t depth_stride, const float* bias = nullptr) {
  const auto bytes = [](const float* values) { return reinterpret_cast<const std::byte*>(values); };
  return {DType::kFloat32, 1, rows,          columns,      depth,      bytes(left), left_stride,
          bytes(right),    0, column_stride, depth_stride, bytes(bias)};
}

inline ProductOutput FloatOutput(float* values, int64_t stride, bool accumulates = false) {
  return {reinterpret_cast<std::byte*>(values), stride, accumulates};
}

}  // namespace mxpool
