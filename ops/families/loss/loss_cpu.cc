// Each thread takes a tile of scores through both products while it is in the cache.
#include <algorithm>

#include "ops/families/loss/loss_kernel.h"
#include "storage/device/host/threads.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/loss/loss_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/reduce/exp_sum-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileWidth = kChainLength;
constexpr int64_t kTileStride =
    kTileWidth + 16;  // so that lines fall in different sets of the cache

HWY_INLINE Floats ExpOrZero(Floats x) {
  return hn::IfThenZeroElse(hn::Lt(x, Splat(kNegligible)), AddExp(Splat(0), x));
}

// Counts the scores that come before the label's score `own`, in top-k's order. `label` is relative
// to the first score. The scores are padded to kTileWidth with -inf.
HWY_INLINE int32_t CountAhead(const float* scores, int64_t count, int64_t label, float own) {
  int64_t ahead = 0;
  if (label >= 0 && label < count) {
    for (int64_t i = 0; i < count; ++i) ahead += scores[i] > own || (scores[i] == own && i < label);
  } else if (label < 0) {
    for (int64_t i = 0; i < kTileWidth; i += kLanes)
      ahead += hn::CountTrue(kFloats, hn::Gt(hn::Load(kFloats, scores + i), Splat(own)));
  } else {
    for (int64_t i = 0; i < kTileWidth; i += kLanes)
      ahead += hn::CountTrue(kFloats, hn::Ge(hn::Load(kFloats, scores + i), Splat(own)));
  }
  return static_cast<int32_t>(ahead);
}

// Turns one row's scores, for the classes from `first` on, into exponentials. Updates the row's
// `facts`, and rescales its `weights` if the largest score rises.
HWY_INLINE void TakeScores(const RowSweep& sweep, int64_t row, int64_t first, int64_t count,
                           float* scores, BlockFacts& facts, float* weights) {
  std::fill(scores + count, scores + kTileWidth, -INFINITY);
  const float largest = Largest(scores, kTileWidth);
  if (largest > facts.largest) {
    const float kept = std::exp(facts.largest - largest);
    facts.others *= kept;
    for (int64_t i = 0; i < sweep.layer.depth; ++i) weights[i] *= kept;
    facts.largest = largest;
    facts.best =
        static_cast<int32_t>(first + (std::find(scores, scores + count, largest) - scores));
  }
  const int64_t label = sweep.layer.labels[row] - first;
  if (largest >= sweep.label_scores[row])
    facts.ahead += CountAhead(scores, count, label, sweep.label_scores[row]);
  if (label >= 0 && label < count) scores[label] = -INFINITY;
  const Floats shift = Splat(ShiftFor(facts.largest));
  Floats sums = Splat(0);
  for (int64_t i = 0; i < kTileWidth; i += kLanes) {
    const Floats exps = ExpOrZero(hn::Sub(hn::Load(kFloats, scores + i), shift));
    hn::Store(exps, kFloats, scores + i);
    sums = hn::Add(sums, exps);
  }
  facts.others += SumOf(sums);
}

// The terms of up to a tile's width of rows, padded with values that give a gradient of zero.
struct RowTerms {
  RowTerms(const ClassSweep& sweep, int64_t first, int64_t count) {
    std::copy_n(sweep.shifts + first, count, shifts);
    std::copy_n(sweep.scales + first, count, scales);
    std::copy_n(sweep.of_labels + first, count, of_labels);
    std::copy_n(sweep.layer.labels + first, count, labels);
    std::fill(shifts + count, shifts + kTileWidth, INFINITY);
  }

  alignas(64) float shifts[kTileWidth];
  alignas(64) float scales[kTileWidth] = {};
  alignas(64) float of_labels[kTileWidth] = {};
  alignas(64) int32_t labels[kTileWidth] = {};
};

// Turns one class's scores into their gradients, and returns the gradients' sum.
HWY_INLINE float TakeClass(const RowTerms& terms, int64_t count, int32_t number, float bias,
                           float* scores) {
  const hn::RebindToSigned<hn::ScalableTag<float>> integers;
  std::fill(scores + count, scores + RoundUp<int64_t>(count, kLanes), 0);
  Floats sums = Splat(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats own = hn::Add(hn::Load(kFloats, scores + i), Splat(bias));
    const Floats exps = ExpOrZero(hn::Sub(own, hn::Load(kFloats, terms.shifts + i)));
    const auto is_label = hn::Eq(hn::Load(integers, terms.labels + i), hn::Set(integers, number));
    const Floats gradients =
        hn::IfThenElse(hn::RebindMask(kFloats, is_label), hn::Load(kFloats, terms.of_labels + i),
                       hn::Mul(exps, hn::Load(kFloats, terms.scales + i)));
    hn::Store(gradients, kFloats, scores + i);
    sums = hn::Add(sums, gradients);
  }
  return SumOf(sums);
}

}  // namespace

// One item of work is a block of classes for up to kLossTileLines rows.
void SweepRowItems(const RowSweep& sweep, int64_t begin, int64_t end) {
  alignas(64) float tile[kLossTileLines * kTileStride];
  const LayerPart& layer = sweep.layer;
  const int64_t depth = layer.depth;
  const int64_t groups = CeilDiv(layer.rows, kLossTileLines);
  for (int64_t item = begin; item < end; ++item) {
    const int64_t block = item / groups;
    const int64_t first_row = item % groups * kLossTileLines;
    const int64_t rows = std::min(kLossTileLines, layer.rows - first_row);
    BlockFacts* facts = sweep.facts + block * layer.rows + first_row;
    float* weights = sweep.weights + (block * layer.rows + first_row) * depth;
    std::fill_n(facts, rows, BlockFacts{-INFINITY, 0, 0, 0});
    std::fill_n(weights, rows * depth, 0);
    const int64_t last = std::min((block + 1) * kClassBlock, layer.classes);
    for (int64_t first = block * kClassBlock; first < last; first += kTileWidth) {
      const int64_t count = std::min(kTileWidth, last - first);
      const float* weight = layer.weight + first * depth;
      MultiplyOnThisThread(
          FloatProduct(layer.data + first_row * depth, rows, depth, depth, weight, count, depth, 1,
                       layer.bias != nullptr ? layer.bias + first : nullptr),
          FloatOutput(tile, kTileStride));
      for (int64_t row = 0; row < rows; ++row) {
        TakeScores(sweep, first_row + row, sweep.first_class + first, count,
                   tile + row * kTileStride, facts[row], weights + row * depth);
      }
      MultiplyOnThisThread(FloatProduct(tile, rows, kTileStride, count, weight, depth, 1, depth),
                           FloatOutput(weights, depth, true));
    }
  }
}

void SweepClassRange(const ClassSweep& sweep, int64_t begin, int64_t end) {
  alignas(64) float tile[kLossTileLines * kTileStride];
  const LayerPart& layer = sweep.layer;
  const int64_t depth = layer.depth;
  for (int64_t first = begin; first < end; first += kLossTileLines) {
    const int64_t classes = std::min(kLossTileLines, end - first);
    float* out = sweep.out + first * (depth + 1);
    for (int64_t first_row = 0; first_row < layer.rows; first_row += kTileWidth) {
      const int64_t rows = std::min(kTileWidth, layer.rows - first_row);
      MultiplyOnThisThread(FloatProduct(layer.weight + first * depth, classes, depth, depth,
                                        sweep.transposed + first_row, rows, 1, layer.rows),
                           FloatOutput(tile, kTileStride));
      const RowTerms terms(sweep, first_row, rows);
      for (int64_t i = 0; i < classes; ++i) {
        const float sum =
            TakeClass(terms, rows, static_cast<int32_t>(sweep.numbers[first + i]),
                      layer.bias != nullptr ? layer.bias[first + i] : 0, tile + i * kTileStride);
        float& of_bias = out[i * (depth + 1) + depth];
        of_bias = first_row > 0 ? of_bias + sum : sum;
      }
      if (!sweep.wants_weights) continue;
      MultiplyOnThisThread(FloatProduct(tile, classes, kTileStride, rows,
                                        layer.data + first_row * depth, depth, 1, depth),
                           FloatOutput(out, depth + 1, first_row > 0));
    }
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(SweepRowItems);
HWY_EXPORT(SweepClassRange);

void SweepRowsOnCpu(const RowSweep& sweep) {
  const int64_t items =
      CeilDiv(sweep.layer.classes, kClassBlock) * CeilDiv(sweep.layer.rows, kLossTileLines);
  ParallelFor(items, 1, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SweepRowItems)(sweep, begin, end);
  });
}

void SweepClassesOnCpu(const ClassSweep& sweep) {
  constexpr int64_t kShare = kLossTileLines / 2;
  const int64_t classes = sweep.layer.classes;
  ParallelFor(CeilDiv(classes, kShare), 1, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SweepClassRange)(sweep, begin * kShare, std::min(end * kShare, classes));
  });
}

}  // namespace mxpool
#endif
