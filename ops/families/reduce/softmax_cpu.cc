#include "ops/families/reduce/softmax_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/reduce/softmax_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/reduce/exp_sum-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// A multiple of every vector's lanes.
constexpr int64_t kShortRow = 32;

// The divisor of a probability, or what is subtracted from its logarithm.
HWY_INLINE float NormOf(ExpSum row, bool logarithm) {
  return logarithm ? std::log1p(row.rest) : 1 + row.rest;
}

// exp(x - largest). Far below the largest, the difference loses 4e-6 to rounding, which Knuth's
// two-sum recovers.
HWY_INLINE Floats ExpOfDifference(Floats x, Floats largest) {
  const Floats shifted = hn::Sub(x, largest);
  const Floats taken = hn::Sub(x, shifted);
  const Floats lost = hn::Add(hn::Sub(x, hn::Add(shifted, taken)), hn::Sub(taken, largest));
  const Floats power = Exp(shifted);
  return hn::MulAdd(power, hn::IfThenElseZero(hn::Gt(shifted, Splat(kExpUnderflows)), lost), power);
}

template <bool kLogarithm>
struct Normaliser {
  HWY_INLINE static Floats Apply(Floats x, Floats largest, Floats norm) {
    return kLogarithm ? hn::Sub(hn::Sub(x, largest), norm)
                      : hn::Div(ExpOfDifference(x, largest), norm);
  }
  HWY_INLINE Floats operator()(Floats x) const { return Apply(x, Splat(largest), Splat(norm)); }

  float largest;
  float norm;
};

template <bool kLogarithm>
void NormaliseLongRows(const NormaliseTask& task, int64_t begin, int64_t end) {
  for (int64_t row = begin / task.columns; begin < end; ++row) {
    const int64_t count = std::min(end, (row + 1) * task.columns) - begin;
    const ExpSum sums = task.sums[row];
    MapVectors(task.scores + begin, task.out + begin, count,
               Normaliser<kLogarithm>{sums.largest, NormOf(sums, kLogarithm)});
    begin += count;
  }
}

// Vectors span several rows, so each element gets its own copy of its row's sums. A softmax along
// an axis other than the last is read this way, a few of its columns at a time.
template <bool kLogarithm>
void NormaliseShortRows(const NormaliseTask& task, int64_t begin, int64_t end) {
  constexpr int64_t kRun = 512;
  float largest[kRun + kShortRow] = {};
  float norms[kRun + kShortRow] = {};
  for (; begin < end; begin += kRun) {
    const int64_t count = std::min(kRun, end - begin);
    int64_t row = begin / task.columns;
    for (int64_t at = 0; at < count; at = ++row * task.columns - begin) {
      const Floats own_largest = Splat(task.sums[row].largest);
      const Floats own_norm = Splat(NormOf(task.sums[row], kLogarithm));
      for (int64_t i = 0; i < task.columns; i += kLanes) {  // the next row overwrites the excess
        hn::StoreU(own_largest, kFloats, largest + at + i);
        hn::StoreU(own_norm, kFloats, norms + at + i);
      }
    }
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats results = Normaliser<kLogarithm>::Apply(
          LoadPadded(task.scores + begin + i, count - i, 0), hn::LoadU(kFloats, largest + i),
          hn::LoadU(kFloats, norms + i));
      hn::StoreU(results, kFloats, norms + i);
    }
    std::copy_n(norms, count, task.out + begin);
  }
}

// Lines of up to kSoftmaxStrip neighbours, numbered by row, then by strip, and then by column.
template <bool kLogarithm>
void NormaliseStrips(const NormaliseTask& task, int64_t begin, int64_t end) {
  float largest[kSoftmaxStrip] = {};
  float norms[kSoftmaxStrip] = {};
  while (begin < end) {
    const auto [strip, top] = Divide(begin, task.columns);
    const auto [row, part] = Divide(strip, CeilDiv(task.inner, kSoftmaxStrip));
    const int64_t width = std::min(kSoftmaxStrip, task.inner - part * kSoftmaxStrip);
    const ExpSum* sums = task.sums + row * task.inner + part * kSoftmaxStrip;
    for (int64_t i = 0; i < width; ++i) {
      largest[i] = sums[i].largest;
      norms[i] = NormOf(sums[i], kLogarithm);
    }
    for (int64_t column = top; column < task.columns && begin < end; ++column, ++begin) {
      const int64_t first = (row * task.columns + column) * task.inner + part * kSoftmaxStrip;
      for (int64_t i = 0; i < width; i += kLanes) {
        const Floats results = Normaliser<kLogarithm>::Apply(
            LoadPadded(task.scores + first + i, width - i, 0), hn::LoadU(kFloats, largest + i),
            hn::LoadU(kFloats, norms + i));
        if (i + kLanes <= width) {
          hn::StoreU(results, kFloats, task.out + first + i);
        } else {
          float last[kLanes];
          hn::StoreU(results, kFloats, last);
          std::copy_n(last, width - i, task.out + first + i);
        }
      }
    }
  }
}

}  // namespace

void SumBlocks(const ExpSumTask& task, int64_t begin, int64_t end) {
  const int64_t blocks = CeilDiv(task.columns, kSoftmaxBlock);
  for (int64_t i = begin; i < end; ++i) {
    const int64_t row = i / blocks;
    const int64_t first = i % blocks * kSoftmaxBlock;
    const float* values = task.values + row * task.row_stride + first;
    const int64_t count = std::min(kSoftmaxBlock, task.columns - first);
    float tempered[kSoftmaxBlock];
    if (task.temperature.scalar != 1) {
      MapVectors(values, tempered, count, Temper{task.temperature});
      values = tempered;
    }
    task.partials[row * task.partials_stride + i % blocks] =
        SumExps(values, count, Largest(values, count));
  }
}

void NormaliseRange(const NormaliseTask& task, int64_t begin, int64_t end) {
  if (task.inner > 1) {
    (task.logarithm ? NormaliseStrips<true> : NormaliseStrips<false>)(task, begin, end);
  } else if (task.columns <= kShortRow) {
    (task.logarithm ? NormaliseShortRows<true> : NormaliseShortRows<false>)(task, begin, end);
  } else {
    (task.logarithm ? NormaliseLongRows<true> : NormaliseLongRows<false>)(task, begin, end);
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(SumBlocks);
HWY_EXPORT(NormaliseRange);

void SumExpsOnCpu(const ExpSumTask& task) {
  ParallelFor(
      task.rows * CeilDiv(task.columns, kSoftmaxBlock), kForEachGrain / kSoftmaxBlock,
      [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(SumBlocks)(task, begin, end); });
}

void NormaliseOnCpu(const NormaliseTask& task) {
  const int64_t width = std::min(task.inner, kSoftmaxStrip);
  ParallelFor(
      task.rows * task.columns * CeilDiv(task.inner, width), kForEachGrain / width,
      [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(NormaliseRange)(task, begin, end); });
}

}  // namespace mxpool
#endif
