// A screen proves, for less than the exact product costs, that scores cannot reach their rows'
// thresholds. Each has a `Narrow`, which takes pairs out of a panel's Candidates. What is left is
// computed exactly, so no screen changes a result. docs/search.md derives the bounds. The screen in
// 8 bits has a file of its own. Included once for each vector target.
#if defined(MXPOOL_SCREENS_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_SCREENS_CPU_INL_H_
#undef MXPOOL_SCREENS_CPU_INL_H_
#else
#define MXPOOL_SCREENS_CPU_INL_H_
#endif

#include "ops/families/topk/rounded_table.h"
#include "ops/families/topk/thresholds_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// Up to kPanel columns of a task.
struct Panel {
  const ProductTask& task;
  int64_t first;
  int count;

  uint64_t all() const { return UINT64_MAX >> (64 - count); }
};

// The pairs of a row and a panel's column that may still win.
struct Candidates {
  void SetAll(const ProductPart& part, const Panel& panel) {
    count = part.end_row - part.first_row;
    for (int64_t i = 0; i < count; ++i) rows[i] = static_cast<int32_t>(part.first_row + i);
    std::fill_n(columns, count, panel.all());
  }

  // Appends a row if it has columns left. Narrow calls this in place, over entries it has read.
  HWY_INLINE void Keep(int64_t row, uint64_t its_columns) {
    rows[count] = static_cast<int32_t>(row);
    columns[count] = its_columns;
    count += its_columns != 0 ? 1 : 0;
  }

  int64_t pairs() const {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += __builtin_popcountll(columns[i]);
    return sum;
  }

  int64_t count = 0;
  int32_t rows[ProductPart::kMostRows];
  uint64_t columns[ProductPart::kMostRows];  // a bit for each of the panel's columns
};

// An upper bound on a column's bias that covers any rounding it takes part in. -inf stays -inf.
HWY_INLINE float BiasBound(const ProductTask& task, int64_t column, float sign) {
  if (task.bias == nullptr) return 0;
  const float bias = sign * reinterpret_cast<const float*>(task.bias)[task.PlaceOf(column)];
  return IsNan(bias) ? INFINITY : std::max(bias * (1 + kMargin), bias * (1 - kMargin));
}

// Writes the BiasBound of each of a panel's columns, and pads with -inf to kPanel values.
HWY_INLINE void BiasBounds(const Panel& panel, float sign, float* HWY_RESTRICT out) {
  const ProductTask& task = panel.task;
  if (panel.count < kPanel || task.listed != nullptr) {
    for (int i = 0; i < kPanel; ++i)
      out[i] = i < panel.count ? BiasBound(task, panel.first + i, sign) : -INFINITY;
    return;
  }
  const auto* given = reinterpret_cast<const float*>(task.bias);
  for (int i = 0; i < kPanel; i += kLanes) {
    const Floats bias = given != nullptr ? hn::LoadU(kFloats, given + panel.first + i) : Splat(0);
    const Floats bound = hn::Max(hn::Mul(bias, Splat(sign * (1 + kMargin))),
                                 hn::Mul(bias, Splat(sign * (1 - kMargin))));
    hn::StoreU(hn::IfThenElse(hn::Eq(bias, bias), bound, Splat(INFINITY)), kFloats, out + i);
  }
}

// Bounds a score by the query's length times the item's length, plus the bias.
class LengthScreen {
 public:
  // The length for a sum of squares, or infinity if it is beyond kLongestLength.
  static HWY_INLINE float LengthOf(float squares) {
    const bool fits = squares <= kLongestLength * kLongestLength;
    return fits ? std::sqrt(squares + kShortestLength * kShortestLength) : INFINITY;
  }

  static HWY_INLINE float LengthOf(const float* values, int64_t depth) {
    Floats sums = Splat(0);
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      const Floats some = hn::LoadU(kFloats, values + k);
      sums = hn::MulAdd(some, some, sums);
    }
    float squares = SumOf(sums);
    for (; k < depth; ++k) squares += values[k] * values[k];
    return LengthOf(squares);
  }

  LengthScreen(const ScreenRows& rows, const Thresholds& thresholds)
      : rows_(rows), thresholds_(thresholds) {}

  // Ignores earlier candidates: tests every row of the part, and keeps or dismisses it whole.
  HWY_INLINE void Narrow(const ProductPart& part, const Panel& panel, const Extent& extent,
                         Candidates& candidates) const {
    candidates.count = 0;
    int64_t row = part.first_row;
    for (; row + kLanes <= part.end_row; row += kLanes) {
      const Floats bounds = hn::MulAdd(hn::LoadU(kFloats, rows_.lengths + row),
                                       Splat(extent.longest), Splat(extent.best_bias));
      uint64_t bits = BitsOf(hn::Not(hn::Le(bounds, hn::LoadU(kFloats, thresholds_.floors(row)))));
      for (; bits != 0; bits &= bits - 1) candidates.Keep(row + __builtin_ctzll(bits), panel.all());
    }
    for (; row < part.end_row; ++row) {
      if (rows_.MayReach(row, extent, *thresholds_.floors(row))) candidates.Keep(row, panel.all());
    }
  }

 private:
  const ScreenRows& rows_;
  const Thresholds& thresholds_;
};

// Sums along the depth, which needs no transposition but rounds in another order than a score does.
// It serves searches of a few rows, which are limited by reading the table, and checks the pairs
// that the 8-bit screen lets through.
class SumScreen {
 public:
  static constexpr int kStreams = 4;

  SumScreen(const ScreenRows& rows, const Thresholds& thresholds)
      : rows_(rows), thresholds_(thresholds) {}

  HWY_NOINLINE void Narrow(const Panel& panel, Candidates& candidates) const {
    const ProductTask task = panel.task;
    alignas(64) float room[kMostScreenedDepth];
    const int64_t count = std::exchange(candidates.count, 0);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = candidates.rows[i];
      const float* query = task.RowAt(row);
      const float floor = *thresholds_.floors(row);
      const float underflow = rows_.lengths[row] * kShortestLength * kMargin;
      uint64_t kept = 0;
      for (uint64_t bits = candidates.columns[i]; bits != 0; bits &= bits - 1) {
        const int64_t column = panel.first + __builtin_ctzll(bits);
        if (i == 0 && task.listed != nullptr) FetchAhead(task, column);
        const float bound = Bound(query, ColumnIn(task, column, room), task.depth) + underflow +
                            BiasBound(task, column, rows_.sign);
        if (HWY_UNLIKELY(!(bound <= floor))) kept |= bits & -bits;
      }
      candidates.Keep(row, kept);
    }
  }

  // Screens kStreams whole panels, `apart` columns from each other, because memory serves several
  // streams faster than one. `kept` gets the surviving columns of each panel for each row. Each
  // item's length is bounded by the length of its whole panel.
  template <typename Load>
  HWY_NOINLINE void NarrowStreams(const ProductTask& task, int64_t first, int64_t apart, Load load,
                                  uint64_t (&kept)[kStreams][kMostSummedRows]) const {
    alignas(64) float sums[kMostSummedRows][kStreams][kPanel];
    Floats squares[kStreams];
    MXPOOL_UNROLL for (int s = 0; s < kStreams; ++s) squares[s] = Splat(0);
    const int64_t stride = task.right_column_stride * task.right_size();
    const std::byte* item = task.ColumnAt(first);
    for (int i = 0; i < kPanel; ++i, item += stride) {
      SumStreams<true>(task, 0, item, apart * stride, load, squares, sums[0][0] + i);
      for (int64_t row = 1; row < task.rows; ++row)
        SumStreams<false>(task, row, item, apart * stride, load, squares, sums[row][0] + i);
    }
    MXPOOL_UNROLL for (int s = 0; s < kStreams; ++s) {
      const float error = 2 * SumError(task.depth) * LengthScreen::LengthOf(SumOf(squares[s]));
      alignas(64) float biases[kPanel];
      BiasBounds({task, first + s * apart, kPanel}, rows_.sign, biases);
      for (int64_t row = 0; row < task.rows; ++row) {
        const Floats slack = Splat(error * rows_.lengths[row]);
        uint64_t bits = 0;
        for (int i = 0; i < kPanel; i += kLanes) {
          const Floats bounds =
              hn::Add(hn::MulAdd(hn::Load(kFloats, sums[row][s] + i), Splat(rows_.sign), slack),
                      hn::Load(kFloats, biases + i));
          bits |= BitsOf(hn::Not(hn::Le(bounds, Splat(*thresholds_.floors(row))))) << i;
        }
        kept[s][row] = bits;
      }
    }
  }

 private:
  template <bool kMeasures, typename Load>
  static HWY_INLINE void SumStreams(const ProductTask& task, int64_t row, const std::byte* item,
                                    int64_t apart, Load load, Floats (&squares)[kStreams],
                                    float* out) {
    const float* query = task.RowAt(row);
    Floats sums[kStreams];
    MXPOOL_UNROLL for (int s = 0; s < kStreams; ++s) sums[s] = Splat(0);
    const auto add = [&](int64_t k, Floats factors) HWY_ATTR {
      MXPOOL_UNROLL for (int s = 0; s < kStreams; ++s) {
        const Floats values = load(item + s * apart, k);
        sums[s] = hn::MulAdd(factors, values, sums[s]);
        if (kMeasures) squares[s] = hn::MulAdd(values, values, squares[s]);
      }
    };
    const int64_t last = task.depth - kLanes;
    int64_t k = 0;
    for (; k <= last; k += kLanes) add(k, hn::LoadU(kFloats, query + k));
    if (k < task.depth)
      add(last,
          hn::IfThenZeroElse(hn::FirstN(kFloats, k - last), hn::LoadU(kFloats, query + last)));
    MXPOOL_UNROLL for (int s = 0; s < kStreams; ++s) out[s * kPanel] = SumOf(sums[s]);
  }

  HWY_INLINE float Bound(const float* query, const float* item, int64_t depth) const {
    Floats sums = Splat(0);
    Floats magnitudes = Splat(0);
    const auto add = [&](Floats terms) HWY_ATTR {
      sums = hn::Add(sums, terms);
      magnitudes = hn::Add(magnitudes, hn::Abs(terms));
    };
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes)
      add(hn::Mul(hn::LoadU(kFloats, query + k), hn::LoadU(kFloats, item + k)));
    if (k < depth) {  // the last vector overlaps the one before it
      const int64_t last = depth - kLanes;
      add(hn::IfThenZeroElse(
          hn::FirstN(kFloats, k - last),
          hn::Mul(hn::LoadU(kFloats, query + last), hn::LoadU(kFloats, item + last))));
    }
    // Scaling up by kHeadroom first makes the error infinite if the exact sum could overflow.
    constexpr float kHeadroom = 4 * kLanes;
    const Floats error =
        hn::Mul(hn::Mul(magnitudes, Splat(kHeadroom)), Splat(SumError(depth) / kHeadroom));
    return SumOf(hn::MulAdd(sums, Splat(rows_.sign), error));
  }

  const ScreenRows& rows_;
  const Thresholds& thresholds_;
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
