// What the CPU's screens work out once for each query, and once for a table.
// docs/internals/bounds.md derives their bounds. In an ascending order they negate queries and
// biases, so higher is always better.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include "mxpool/choices.h"
#include "ops/engine/expr/workspace.h"
#include "ops/families/linear/product_kernel.h"

namespace mxpool {

// The depth is limited because each thread keeps a panel of whole columns.
constexpr int64_t kMostScreenedDepth = 4096;
constexpr int64_t kLeastScreenedDepth = 16;
// Between these lengths no scale overflows, and what underflows is far below any slack.
constexpr float kShortestLength = 0x1p-40F;
constexpr float kLongestLength = 0x1p40F;
// Covers the few roundings that a bias or a threshold takes part in.
constexpr float kMargin = 0x1p-21F;

// Two float sums of `depth` products differ by less than this share of the products' magnitudes.
inline float SumError(int64_t depth) { return static_cast<float>(depth + 16) * 0x1p-23F; }

// How a product's operands give scores. Under kCosine the queries have length 1 already.
struct Scoring {
  // What is left of a distance between vectors that were rounded to float32, to be safe.
  static constexpr float kShrink = 1 - 0x1p-12F;

  Metric metric = Metric::kDot;
  // Under kL2: the queries' own values, if the product's left operand is not to be used for them.
  const double* queries = nullptr;
  bool is_rounded = false;  // the screens see the queries or the items rounded to float32

  bool is_distance() const { return metric == Metric::kL2; }
  float shrink() const { return is_rounded ? kShrink : 1; }
};

// How this processor multiplies 8-bit integers.
struct ByteLayout {
  // Without 32-bit sums, a 16-bit sum takes half of each block of this many values.
  static constexpr int64_t kBlock = 64;
  // The greatest Euclidean length of half a block of a query, and of an item, before rounding adds
  // up to 2.9 to each. Their product then fits a 16-bit sum.
  static constexpr float kQueryHalf = 150;
  static constexpr float kItemHalf = 210;

  int panel_width = 0;  // 0 if the processor has no 8-bit instructions that pay
  bool has_wide_sums = false;
  bool has_unsigned_items = false;  // items are stored with 128 added

  bool operator==(const ByteLayout& other) const {
    return panel_width == other.panel_width && has_wide_sums == other.has_wide_sums;
  }

  static int64_t Quads(int64_t depth) { return CeilDiv<int64_t>(depth, 4); }
  static int64_t Blocks(int64_t depth) { return CeilDiv(depth, kBlock); }
  // A rounded panel has a word for each quad and column, and then the columns' scales and biases.
  int64_t PanelWords(int64_t depth) const { return (Quads(depth) + 2) * panel_width; }
};

// How items become bytes: `centre` is subtracted, and the rest is scaled to a length of at most
// `length` and rounded.
struct Rounding {
  // Chooses from a sample of the columns. `centre` needs room for the depth, rounded up to 4.
  static Rounding Choose(const ProductTask& task, Metric metric, const ByteLayout& layout,
                         int64_t prefix, float* centre);

  // How many of a vector's values are rounded.
  int64_t DepthOf(const ProductTask& task) const { return prefix > 0 ? prefix : task.depth; }
  bool bounds_distance() const { return metric == Metric::kL2 || prefix > 0; }

  Metric metric;
  ByteLayout layout;
  const float* centre;
  float length;
  // If not 0, only this many leading values are rounded. Their distance bounds the whole distance,
  // and with that the product.
  int64_t prefix = 0;
};

// The greatest length and the highest bias among some columns, which the length screen tests.
struct Extent {
  float longest = 0;
  float best_bias = -INFINITY;

  void Cover(const Extent& other) {
    longest = std::max(longest, other.longest);
    best_bias = std::max(best_bias, other.best_bias);
  }
};

// The 32-bit words of a rounded query. Each block has the starting value of its sums, which cancels
// the 128 added to unsigned items, and then its signed bytes, four to a word. With wide sums there
// is only one block.
enum RoundedRow {
  kUnitWord,   // a float: what one unit is worth
  kSlackWord,  // the most by which rounding can lower a sum of byte products
  kFirstBlock,
};

class ScreenRows {
 public:
  static Scratch Needs(int64_t rows, int64_t depth);
  ScreenRows(int64_t rows, int64_t depth, bool ascending, const Scoring& given,
             Workspace& workspace);

  // Sets `lengths`.
  void Measure(const ProductTask& task) const;
  // After that: the Rounding::prefix that dismisses nearly all of a sample of pairs, or 0. Only
  // thresholds that ask for near copies leave one. The order must be that of the metric.
  int64_t PrefixFor(const ProductTask& task,
                    const std::function<double(int64_t)>& threshold_of) const;
  // Sets `rounded` and `offsets`, to match a table that is rounded by `rounding`.
  void Round(const ProductTask& task, const Rounding& rounding) const;

  // A score is dismissed if its bound is at or below this floor. A floor of NaN dismisses nothing.
  float FloorOf(double threshold) const {
    return sign * static_cast<float>(threshold) -
           kMargin * std::fabs(static_cast<float>(threshold));
  }
  // What underflow, and rounding the vectors to float32, can add to a query's distances.
  float DistanceSlack(int64_t row) const {
    return (scoring.is_rounded ? 0x1p-32F : 0) * lengths[row] * lengths[row] + 0x1p-78F;
  }
  bool MayReach(int64_t row, const Extent& extent, float floor) const {
    return !(lengths[row] * extent.longest + extent.best_bias <= floor);
  }

  Scoring scoring;
  float sign;
  // Each query's length, rounded up by more than a score's error. NaN if the length is out of
  // range, and then none of the query's scores is dismissed.
  float* lengths;
  int32_t* rounded;  // a RoundedRow of `row_words` words for each query
  int64_t row_words;
  float* offsets;  // an upper bound on the part of each query's scores that the centre gives

 private:
  void RoundRow(const float* values, int64_t row, int64_t depth, const Rounding& rounding) const;
};

}  // namespace mxpool
