// Each thread takes a tile of scores through both products while it is in the cache.
#include <algorithm>
#include <atomic>

#include "ops/engine/plan/interrupt.h"
#include "ops/families/loss/loss_kernel.h"
#include "storage/device/host/threads.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/loss/loss_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/loss/own_lines_cpu-inl.h"
#include "ops/families/reduce/exp_sum-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<hn::ScalableTag<float>> kIntegers;

using Scores = float[kPassing][kOwnLines];

// The lines that are taken side by side, since one exponential is a long chain of dependent steps.
constexpr int kInterleaved = 4;

// exp(x) for x <= 0, good to 2e-7. It is 0 from about -69 down, so that no product meets a
// subnormal.
template <int kCount>
HWY_INLINE void ExpsOrZero(Floats (&x)[kCount]) {
  // Adding this rounds to an integer, and leaves in the low bits an exponent that is 27 too small.
  // That of the lowest x is 0. The polynomial makes up for it.
  const Floats rounder = Splat(0x1.8p23F + 100);
  const Floats lowest = Splat(-69.3F);
  const Floats log2_e = Splat(static_cast<float>(M_LOG2E));
  constexpr size_t kTerms = std::size(kExp2Fit);
  Floats rounded[kCount];
  Floats powers[kCount];
  MXPOOL_UNROLL for (int i = 0; i < kCount; ++i) {
    // Only on x86 does Max pass a NaN on.
    x[i] = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
               ? hn::Max(lowest, x[i])
               : hn::IfThenElse(hn::Lt(x[i], lowest), lowest, x[i]);
    rounded[i] = hn::MulAdd(x[i], log2_e, rounder);
    powers[i] = Splat(kExp2Fit[0] * 0x1p27F);
  }
  MXPOOL_UNROLL for (int i = 0; i < kCount; ++i) x[i] =
      hn::MulAdd(x[i], log2_e, hn::Sub(rounder, rounded[i]));
  MXPOOL_UNROLL for (size_t term = 1; term < kTerms; ++term) {
    MXPOOL_UNROLL for (int i = 0; i < kCount; ++i) powers[i] =
        hn::MulAdd(powers[i], x[i], Splat(kExp2Fit[term] * 0x1p27F));
  }
  MXPOOL_UNROLL for (int i = 0; i < kCount; ++i) x[i] =
      hn::Mul(powers[i], hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kPairs, rounded[i]))));
}

HWY_INLINE Floats Capped(const Softcap& cap, Floats scores) {
  return hn::Mul(Splat(cap.limit), Tanh(hn::Mul(scores, Splat(cap.inverse))));
}

HWY_INLINE Floats Slope(const Softcap& cap, Floats capped) {
  const Floats share = hn::Mul(capped, Splat(cap.inverse));
  return hn::Max(hn::NegMulAdd(share, share, Splat(1)), Splat(0));
}

// The first sweep's rule, for some rows and one block of classes.
class RowFactors {
 public:
  RowFactors(const RowSweep& sweep, int64_t first_row, int rows, int width)
      : sweep_(sweep), labels_(sweep.layer.labels + first_row), rows_(rows), width_(width) {
    std::fill_n(largest_, kOwnLines, sweep.mode == RowMode::kUniform ? 0 : -FLT_MAX);
    for (int row = 0; sweep.mode == RowMode::kRanked && row < rows; ++row) {
      own_[row] = bars_[row] = sweep.label_scores[first_row + row];
      leaders_[row] = sweep.first_class == 0
                          ? own_[row]
                          : static_cast<float>(sweep.TotalsOf(first_row + row)[kLargest]);
    }
  }

  // `first` counts from the layer's part.
  HWY_INLINE void Take(Scores& scores, int64_t first, int count) {
    const LayerPart& layer = sweep_.layer;
    const Softcap cap = layer.cap;
    const int width = width_;
    for (int line = 0; (layer.bias != nullptr || cap.is_set()) && line < count; ++line) {
      const Floats bias = Splat(layer.bias != nullptr ? layer.bias[first + line] : 0);
      for (int lane = 0; lane < width; lane += kLanes) {
        const Floats sum = hn::Add(hn::Load(kFloats, scores[line] + lane), bias);
        hn::Store(cap.is_set() ? Capped(cap, sum) : sum, kFloats, scores[line] + lane);
      }
    }
    for (int line = count; line % kInterleaved != 0; ++line)
      std::fill_n(scores[line], width, -INFINITY);
    LeaveOutLabels(scores, sweep_.first_class + first, count);
    for (int lane = 0; lane < width; lane += kLanes) {
      if (sweep_.mode == RowMode::kUniform) {
        TakeUniformly(scores, lane, count);
        continue;
      }
      const Floats before = hn::Load(kFloats, largest_ + lane);
      const Floats top = sweep_.mode == RowMode::kRanked ? Scan<true>(scores, lane, count)
                                                         : Scan<false>(scores, lane, count);
      const Floats largest = hn::Max(top, before);
      hn::Store(largest, kFloats, largest_ + lane);
      const auto leads =
          hn::And(hn::Gt(top, before), hn::Ge(top, hn::Load(kFloats, leaders_ + lane)));
      if (sweep_.mode == RowMode::kRanked && !hn::AllFalse(kFloats, leads))
        FindBest(scores, lane, leads, sweep_.first_class + first, count);
      const Floats sum = cap.is_set() ? Exponentiate<true>(scores, lane, count, largest)
                                      : Exponentiate<false>(scores, lane, count, largest);
      Floats factor[] = {hn::Sub(before, largest)};
      ExpsOrZero(factor);
      hn::Store(factor[0], kFloats, kept_ + lane);
      hn::Store(hn::MulAdd(hn::Load(kFloats, others_ + lane), factor[0], sum), kFloats,
                others_ + lane);
    }
  }

  // What the sums so far must be multiplied by, since the largest scores rose. Null for all ones.
  const float* kept() const { return sweep_.mode == RowMode::kUniform ? nullptr : kept_; }
  BlockFacts facts(int row) const { return {largest_[row], others_[row], ahead_[row], best_[row]}; }

 private:
  // A tie is ahead of the label only before it, so a row's bar rises when its label has passed.
  HWY_INLINE void LeaveOutLabels(Scores& scores, int64_t first, int count) {
    const int64_t since = is_first_ ? 0 : first;
    is_first_ = false;
    if (since > 0 && next_label_ >= first + count) return;
    next_label_ = INT64_MAX;
    for (int row = 0; row < rows_; ++row) {
      const int64_t label = labels_[row];
      if (label >= first + count) next_label_ = std::min(next_label_, label);
      if (label < since || label >= first + count) continue;
      bars_[row] = std::nextafter(own_[row], INFINITY);
      for (int64_t line = 0; line < label - first; ++line)
        ahead_[row] += scores[line][row] == own_[row] ? 1 : 0;
      if (label >= first) scores[label - first][row] = -INFINITY;
    }
  }

  // Returns the largest scores, which may miss a NaN. The NaN always reaches the sum.
  template <bool kRanks>
  HWY_INLINE Floats Scan(const Scores& scores, int lane, int count) {
    const Floats bars = hn::Load(kFloats, bars_ + lane);
    const auto one = hn::Set(kIntegers, 1);
    auto ahead = hn::Load(kIntegers, ahead_ + lane);
    Floats tops[kInterleaved];
    MXPOOL_UNROLL for (Floats& top : tops) top = Splat(-INFINITY);
    for (int line = 0; line < count; line += kInterleaved) {
      MXPOOL_UNROLL for (int i = 0; i < kInterleaved; ++i) {
        const Floats own = hn::Load(kFloats, scores[line + i] + lane);
        tops[i] = hn::Max(own, tops[i]);
        if constexpr (kRanks)
          ahead = hn::IfThenElse(hn::RebindMask(kIntegers, hn::Ge(own, bars)), hn::Add(ahead, one),
                                 ahead);
      }
    }
    hn::Store(ahead, kIntegers, ahead_ + lane);
    return hn::Max(hn::Max(tops[0], tops[1]), hn::Max(tops[2], tops[3]));
  }

  template <typename Mask>
  HWY_INLINE void FindBest(const Scores& scores, int lane, Mask leads, int64_t first, int count) {
    const Floats largest = hn::Load(kFloats, largest_ + lane);
    auto best = hn::Load(kIntegers, best_ + lane);
    for (int line = count - 1; line >= 0; --line) {
      const auto is_best = hn::And(leads, hn::Eq(hn::Load(kFloats, scores[line] + lane), largest));
      best = hn::IfThenElse(hn::RebindMask(kIntegers, is_best),
                            hn::Set(kIntegers, static_cast<int32_t>(first + line)), best);
    }
    hn::Store(best, kIntegers, best_ + lane);
  }

  template <bool kCaps>
  HWY_INLINE Floats Exponentiate(Scores& scores, int lane, int count, Floats largest) const {
    const Softcap cap = sweep_.layer.cap;
    Floats sum = Splat(0);
    for (int line = 0; line < count; line += kInterleaved) {
      Floats exps[kInterleaved];
      MXPOOL_UNROLL for (int i = 0; i < kInterleaved; ++i) exps[i] =
          hn::Sub(hn::Load(kFloats, scores[line + i] + lane), largest);
      ExpsOrZero(exps);
      MXPOOL_UNROLL for (int i = 0; i < kInterleaved; ++i) {
        float* place = scores[line + i] + lane;
        sum = hn::Add(sum, exps[i]);
        hn::Store(kCaps ? hn::Mul(exps[i], Slope(cap, hn::Load(kFloats, place))) : exps[i], kFloats,
                  place);
      }
    }
    return sum;
  }

  HWY_INLINE void TakeUniformly(Scores& scores, int lane, int count) {
    Floats sum = Splat(0);
    for (int line = 0; line < count; ++line) {
      const Floats own = hn::Load(kFloats, scores[line] + lane);
      sum = hn::Add(sum, hn::IfThenZeroElse(hn::Eq(own, Splat(-INFINITY)), own));
      hn::Store(Slope(sweep_.layer.cap, own), kFloats, scores[line] + lane);
    }
    hn::Store(hn::Add(hn::Load(kFloats, others_ + lane), sum), kFloats, others_ + lane);
  }

  alignas(64) float largest_[kOwnLines];
  alignas(64) float kept_[kOwnLines];
  alignas(64) float others_[kOwnLines] = {};
  alignas(64) float own_[kOwnLines] = {};
  alignas(64) float bars_[kOwnLines] = {};
  // The largest scores of earlier parts. Where they are larger, nobody asks for this block's best.
  alignas(64) float leaders_[kOwnLines] = {};
  alignas(64) int32_t ahead_[kOwnLines] = {};
  alignas(64) int32_t best_[kOwnLines] = {};
  const RowSweep& sweep_;
  const int32_t* labels_;
  int rows_;
  int width_;
  bool is_first_ = true;
  int64_t next_label_ = 0;
};

// The second sweep's rule, for some classes.
class ClassFactors {
 public:
  ClassFactors(const ClassSweep& sweep, int64_t first, int classes, int width)
      : sweep_(sweep), width_(width) {
    for (int i = 0; i < classes; ++i) {
      numbers_[i] = static_cast<int32_t>(sweep.numbers[first + i]);
      if (sweep.layer.bias != nullptr) bias_[i] = sweep.layer.bias[first + i];
    }
    lowest_ = *std::min_element(numbers_, numbers_ + classes);
    highest_ = *std::max_element(numbers_, numbers_ + classes);
  }

  HWY_INLINE void Take(Scores& scores, int64_t first, int count) {
    const LayerPart& layer = sweep_.layer;
    const auto is_own = [&](int32_t label) { return label >= lowest_ && label <= highest_; };
    const bool is_plain =
        !layer.cap.is_set() &&
        std::count_if(layer.labels + first, layer.labels + first + count, is_own) == 0;
    for (int lane = 0; lane < width_; lane += kLanes) {
      int line = 0;
      for (; is_plain && line + kInterleaved <= count; line += kInterleaved)
        TakeLines<kInterleaved, true>(scores[line] + lane, lane, first + line);
      for (; line < count; ++line) TakeLines<1, false>(scores[line] + lane, lane, first + line);
      if (sweep_.of_bias == nullptr) continue;
      Floats sums[2] = {Splat(0), Splat(0)};
      for (line = 0; line < count; ++line) {
        sums[0] = hn::Add(sums[0], hn::Load(kFloats, scores[line] + lane));
        std::swap(sums[0], sums[1]);
      }
      hn::Store(hn::Add(hn::Load(kFloats, of_bias_ + lane), hn::Add(sums[0], sums[1])), kFloats,
                of_bias_ + lane);
    }
  }

  const float* of_bias() const { return of_bias_; }

 private:
  // Plain lines have no softcap, and none of these classes as their label.
  template <int kCount, bool kPlain>
  HWY_INLINE void TakeLines(float* scores, int lane, int64_t row) const {
    const Softcap& cap = sweep_.layer.cap;
    const RowTerms* terms = sweep_.terms + row;
    Floats own[kCount];
    Floats exps[kCount];
    MXPOOL_UNROLL for (int i = 0; i < kCount; ++i) {
      own[i] = hn::Add(hn::Load(kFloats, scores + i * kOwnLines), hn::Load(kFloats, bias_ + lane));
      if (!kPlain && cap.is_set()) own[i] = Capped(cap, own[i]);
      exps[i] = hn::Sub(own[i], Splat(terms[i].shift));
    }
    ExpsOrZero(exps);
    MXPOOL_UNROLL for (int i = 0; i < kCount; ++i) {
      Floats gradient = hn::MulSub(exps[i], Splat(terms[i].scale), Splat(terms[i].floor));
      if constexpr (!kPlain) {
        const auto is_label = hn::Eq(hn::Load(kIntegers, numbers_ + lane),
                                     hn::Set(kIntegers, sweep_.layer.labels[row + i]));
        gradient =
            hn::IfThenElse(hn::RebindMask(kFloats, is_label), Splat(terms[i].of_label), gradient);
        if (cap.is_set()) gradient = hn::Mul(gradient, Slope(cap, own[i]));
      }
      hn::Store(gradient, kFloats, scores + i * kOwnLines);
    }
  }

  alignas(64) int32_t numbers_[kOwnLines] = {};
  alignas(64) float bias_[kOwnLines] = {};
  alignas(64) float of_bias_[kOwnLines] = {};
  const ClassSweep& sweep_;
  int width_;
  int32_t lowest_, highest_;
};

template <typename Step>
HWY_NOINLINE void SweepRowsBy(const RowSweep& sweep, int64_t unit, float* scratch) {
  const LayerPart& layer = sweep.layer;
  const auto [block, group] = Divide(unit, CeilDiv(layer.rows, kOwnLines));
  const int64_t first_row = group * kOwnLines;
  const int rows = static_cast<int>(std::min(kOwnLines, layer.rows - first_row));
  OwnLines<Step> own(layer.data.From(first_row), rows, layer.depth, scratch);
  RowFactors factors(sweep, first_row, rows, own.width());
  const int64_t end = std::min((block + 1) * sweep.block_length, layer.classes);
  for (int64_t first = block * sweep.block_length; first < end; first += kPassing) {
    const int count = static_cast<int>(std::min<int64_t>(kPassing, end - first));
    own.Score(layer.weight.From(first), count);
    factors.Take(own.scores, first, count);
    if (sweep.weights != nullptr) own.Add(layer.weight.From(first), count, factors.kept());
  }
  const int64_t place = block * layer.rows + first_row;
  for (int row = 0; row < rows; ++row) sweep.facts[place + row] = factors.facts(row);
  if (sweep.weights != nullptr) own.Store(sweep.weights + place * layer.depth);
}

template <typename Step>
HWY_NOINLINE void SweepClassesBy(const ClassSweep& sweep, int64_t unit, float* scratch) {
  const LayerPart& layer = sweep.layer;
  const int64_t first_class = unit * kOwnLines;
  const int classes = static_cast<int>(std::min(kOwnLines, layer.classes - first_class));
  OwnLines<Step> own(layer.weight.From(first_class), classes, layer.depth, scratch);
  ClassFactors factors(sweep, first_class, classes, own.width());
  for (int64_t first = 0; first < layer.rows; first += kPassing) {
    const int count = static_cast<int>(std::min<int64_t>(kPassing, layer.rows - first));
    own.Score(layer.data.From(first), count);
    factors.Take(own.scores, first, count);
    if (sweep.of_weight != nullptr) own.Add(layer.data.From(first), count, nullptr);
  }
  if (sweep.of_bias != nullptr)
    std::copy_n(factors.of_bias(), classes, sweep.of_bias + first_class);
  if (sweep.of_weight != nullptr) own.Store(sweep.of_weight + first_class * layer.depth);
}

}  // namespace

void SweepRowUnit(const RowSweep& sweep, int64_t unit, float* scratch) {
  VisitStep(*LineFormatOf(sweep.layer.dtype),
            [&](auto step) HWY_ATTR { SweepRowsBy<decltype(step)>(sweep, unit, scratch); });
}

void SweepClassUnit(const ClassSweep& sweep, int64_t unit, float* scratch) {
  VisitStep(*LineFormatOf(sweep.layer.dtype),
            [&](auto step) HWY_ATTR { SweepClassesBy<decltype(step)>(sweep, unit, scratch); });
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {
namespace {

// Each worker has its own part of the scratch, and takes the next unit until none is left.
template <typename Run>
void ShareUnits(int64_t units, int64_t depth, Workspace workspace, const Run& run) {
  const size_t share = SweepScratchOnCpu(1, depth);
  const size_t room = std::clamp(workspace.room().local, share, SweepScratchOnCpu(units, depth));
  std::byte* scratch = workspace.Take(RoundDown(room, share));
  constexpr int64_t kUnitsBetweenChecks = 64;
  const auto workers = static_cast<int64_t>(room / share);
  for (int64_t first = 0; first < units; first += workers * kUnitsBetweenChecks) {
    CheckInterrupt();
    const int64_t end = std::min(units, first + workers * kUnitsBetweenChecks);
    std::atomic<int64_t> next{first};
    ParallelFor(workers, 1, [&](int64_t worker, int64_t /*end*/) {
      for (int64_t unit = next++; unit < end; unit = next++)
        run(unit, reinterpret_cast<float*>(scratch + worker * share));
    });
  }
}

}  // namespace

HWY_EXPORT(SweepRowUnit);
HWY_EXPORT(SweepClassUnit);

size_t SweepScratchOnCpu(int64_t units, int64_t depth) {
  return std::min<int64_t>(units, NumThreads()) * 2 * depth * kOwnLines * sizeof(float);
}

void SweepRowsOnCpu(const RowSweep& sweep, Workspace workspace) {
  ShareUnits(sweep.blocks() * CeilDiv(sweep.layer.rows, kOwnLines), sweep.layer.depth, workspace,
             [&](int64_t unit, float* scratch) {
               HWY_DYNAMIC_DISPATCH(SweepRowUnit)(sweep, unit, scratch);
             });
}

void SweepClassesOnCpu(const ClassSweep& sweep, Workspace workspace) {
  ShareUnits(CeilDiv(sweep.layer.classes, kOwnLines), sweep.layer.depth, workspace,
             [&](int64_t unit, float* scratch) {
               HWY_DYNAMIC_DISPATCH(SweepClassUnit)(sweep, unit, scratch);
             });
}

}  // namespace mxpool
#endif
