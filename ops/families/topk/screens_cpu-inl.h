// A screen proves, for less than the exact product costs, that scores cannot reach their rows'
// thresholds. Each has a `Narrow`, which takes pairs out of a panel's Candidates. What is left is
// computed exactly, so no screen changes a result. docs/internals/bounds.md derives the bounds. The
// screen in 8 bits has a file of its own. Included once for each vector target.
#if defined(MXPOOL_SCREENS_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_SCREENS_CPU_INL_H_
#undef MXPOOL_SCREENS_CPU_INL_H_
#else
#define MXPOOL_SCREENS_CPU_INL_H_
#endif

#include "ops/families/topk/panel_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// An upper bound on a column's bias that covers any rounding it takes part in. -inf stays -inf.
HWY_INLINE float BiasBound(const ProductTask& task, int64_t column, float sign) {
  if (task.bias == nullptr) return 0;
  const float bias = sign * task.BiasAt(column);
  return IsNan(bias) ? INFINITY : std::max(bias * (1 + kMargin), bias * (1 - kMargin));
}

// Writes the BiasBound of each of a panel's columns, and pads with -inf to kPanel values.
HWY_INLINE void BiasBounds(const Panel& panel, float sign, float* HWY_RESTRICT out) {
  const ProductTask& task = panel.task;
  if (panel.count < kPanel || (task.listed != nullptr && task.bias != nullptr)) {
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
    const auto reach = [&](int i) { return thresholds_.column_floors()[i]; };
    float lowest = INFINITY;  // of the columns' own floors
    for (int i = 0; thresholds_.is_mirrored() && i < panel.count; ++i)
      lowest = IsNan(reach(i)) ? -INFINITY : std::min(lowest, reach(i));
    candidates.count = 0;
    int64_t row = part.first_row;
    for (; row + kLanes <= part.end_row; row += kLanes) {
      const Floats bounds = hn::MulAdd(hn::LoadU(kFloats, rows_.lengths + row),
                                       Splat(extent.longest), Splat(extent.best_bias));
      const auto falls_short = hn::And(hn::Le(bounds, hn::LoadU(kFloats, thresholds_.floors(row))),
                                       hn::Le(bounds, Splat(lowest)));
      ForEachBit(BitsOf(hn::Not(falls_short)),
                 [&](int i) { candidates.Keep(row + i, panel.all()); });
    }
    for (; row < part.end_row; ++row) {
      if (rows_.MayReach(row, extent, std::min(*thresholds_.floors(row), lowest)))
        candidates.Keep(row, panel.all());
    }
  }

 private:
  const ScreenRows& rows_;
  const Thresholds& thresholds_;
};

// Sums along the depth in float32, which needs no transposition but rounds in another order than a
// score does. It serves searches of a few rows, which are limited by reading the table, and checks
// the pairs that the 8-bit screen lets through. A distance is summed from its gaps, so its bound is
// as tight inside a cluster as anywhere.
class SumScreen {
 public:
  // This many columns are summed side by side.
  static constexpr int kGroup = std::min(4, kLanes);

  SumScreen(const ScreenRows& rows, const Thresholds& thresholds, PanelLines& lines)
      : rows_(rows), thresholds_(thresholds), lines_(lines) {}

  // Tests every column of each row that has any left.
  void NarrowRows(const Panel& panel, Candidates& candidates) const {
    Visit(panel, panel.all(), [&](auto gaps, auto load, const Lines& lines) HWY_ATTR {
      ByRows<decltype(gaps)::value>(panel, load, lines, candidates);
    });
  }

  // Tests only the pairs that are left, for about three times as much each.
  void NarrowPairs(const Panel& panel, Candidates& candidates) const {
    Visit(panel, candidates.used(), [&](auto gaps, auto load, const Lines& lines) HWY_ATTR {
      ByPairs<decltype(gaps)::value>(panel, load, lines, candidates);
    });
  }

 private:
  using Lines = const std::byte* [kPanel];

  // A bound is sum * factor + the row's term * error + the bias.
  struct ColumnTerms {
    Floats factor;
    Floats error;
  };

  // Reads the columns where they lie if a loader can, and else through `lines_`.
  template <typename Run>
  HWY_INLINE void Visit(const Panel& panel, uint64_t columns, const Run& run) const {
    const ProductTask& task = panel.task;
    bool is_in_place = false;
    if (task.right_depth_stride == 1)
      VisitLoader(task.right_format, [&](auto /*load*/) { is_in_place = true; });
    if (!is_in_place) lines_.Load(panel, columns);
    Lines lines;
    for (int i = 0; i < kPanel; ++i) {
      const int own = std::min(i, panel.count - 1);
      lines[i] = is_in_place ? task.ColumnAt(panel.first + own)
                             : reinterpret_cast<const std::byte*>(lines_[own]);
    }
    VisitLoader(is_in_place ? task.right_format : FloatFormat::kFloat32, [&](auto load) HWY_ATTR {
      if (rows_.scoring.is_distance()) return run(std::true_type(), load, lines);
      run(std::false_type(), load, lines);
    });
  }

  // Calls add(k, mask) for each vector of a line. The last may overlap the one before it, and then
  // `mask` zeroes the lanes that they share.
  template <typename Add>
  static HWY_INLINE void AlongDepth(int64_t depth, const Add& add) {
    const int64_t last = depth - kLanes;
    int64_t k = 0;
    for (; k <= last; k += kLanes) add(k, [](Floats values) HWY_ATTR { return values; });
    if (k == depth) return;
    const auto shared = hn::FirstN(kFloats, k - last);
    add(last, [&](Floats values) HWY_ATTR { return hn::IfThenZeroElse(shared, values); });
  }

  template <bool kGaps>
  static HWY_INLINE Floats AddTerms(Floats query, Floats item, Floats sums) {
    if (!kGaps) return hn::MulAdd(query, item, sums);
    const Floats gaps = hn::Sub(query, item);
    return hn::MulAdd(gaps, gaps, sums);
  }

  template <typename D>
  static HWY_INLINE void StoreQuadSums(D d, hn::Vec<D> quads, float* out) {
    if constexpr (hn::MaxLanes(D()) <= 4) {
      hn::StoreU(quads, d, out);
    } else {
#if HWY_TARGET != HWY_SCALAR
      const hn::Half<D> half;
      StoreQuadSums(half, hn::Add(hn::LowerHalf(half, quads), hn::UpperHalf(half, quads)), out);
#endif
    }
  }

  // Writes the sum of each vector's lanes.
  static HWY_INLINE void StoreSums(const Floats (&sums)[kGroup], float* out) {
#if HWY_TARGET == HWY_SCALAR
    StoreQuadSums(kFloats, sums[0], out);
#else
    const auto fold = [](Floats a, Floats b) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b));
    };
    StoreQuadSums(kFloats, fold(fold(sums[0], sums[2]), fold(sums[1], sums[3])), out);
#endif
  }

  // Sums kRows queries with a group of items, into rows of kPanel values. With kMeasures it also
  // writes the items' `squares`. Meanwhile it fetches a line's worth of memory from `ahead`.
  template <bool kGaps, int kRows, bool kMeasures, typename Load>
  static HWY_INLINE void SumGroup(const ProductTask& task, const int32_t* rows,
                                  const std::byte* const* items, Load load, uintptr_t ahead,
                                  float* out, float* squares) {
    const float* queries[kRows];
    Floats sums[kRows + 1][kGroup];
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) queries[r] = task.RowAt(rows[r]);
    MXPOOL_UNROLL for (auto& row : sums) { MXPOOL_UNROLL for (Floats& sum : row) sum = Splat(0); }
    const int64_t step = kLanes * task.right_size();
    AlongDepth(task.depth, [&](int64_t k, const auto& mask) HWY_ATTR {
      __builtin_prefetch(PointerTo(ahead), 0, 2);
      ahead += step;
      Floats query[kRows];
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) query[r] =
          mask(hn::LoadU(kFloats, queries[r] + k));
      MXPOOL_UNROLL for (int i = 0; i < kGroup; ++i) {
        const Floats item = mask(load(items[i], k));
        MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][i] =
            AddTerms<kGaps>(query[r], item, sums[r][i]);
        if (kMeasures) sums[kRows][i] = hn::MulAdd(item, item, sums[kRows][i]);
      }
    });
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) StoreSums(sums[r], out + r * kPanel);
    if (kMeasures) StoreSums(sums[kRows], squares);
  }

  template <bool kGaps>
  HWY_INLINE ColumnTerms TermsOf(const float* sums_of_squares, int64_t depth) const {
    if (kGaps) return {Splat((SumError(depth / kLanes) - 1) * rows_.scoring.shrink()), Splat(1)};
    const Floats squares = hn::Load(kFloats, sums_of_squares);
    const Floats least = Splat(kShortestLength * kShortestLength);
    const auto fits = hn::Le(squares, Splat(kLongestLength * kLongestLength));
    // Neither a score's chains nor the lanes here add up as many terms as the depth.
    const Floats error =
        Splat(SumError(std::min(depth, kChainLength) / 2 + depth / kChainLength + depth / kLanes));
    if (rows_.scoring.metric == Metric::kDot) {
      const Floats lengths = hn::Sqrt(hn::Add(squares, least));
      return {Splat(rows_.sign), hn::IfThenElse(fits, hn::Mul(error, lengths), Splat(INFINITY))};
    }
    const auto is_usual = hn::And(fits, hn::Ge(squares, least));
    return {hn::IfThenElseZero(is_usual, hn::Div(Splat(1), hn::Sqrt(squares))),
            hn::IfThenElse(is_usual, error, Splat(2))};
  }

  template <bool kGaps>
  HWY_INLINE float TermOf(int64_t row) const {
    return kGaps ? rows_.DistanceSlack(row) : rows_.lengths[row];
  }

  // A bit for each pair whose bound reaches its row's floor or its column's.
  template <bool kGaps>
  static HWY_INLINE uint64_t Reaching(const float* sums, const ColumnTerms& columns, Floats of_rows,
                                      const float* biases, Floats floors,
                                      const float* column_floors) {
    Floats own = hn::Load(kFloats, sums);
    if (kGaps) own = hn::Min(own, Splat(0x1p100F));  // an infinite sum may stand for less
    const Floats bounds = hn::Add(hn::MulAdd(own, columns.factor, hn::Mul(of_rows, columns.error)),
                                  hn::Load(kFloats, biases));
    return BitsOf(hn::Not(
        hn::And(hn::Le(bounds, floors), hn::Le(bounds, hn::LoadU(kFloats, column_floors)))));
  }

  template <bool kGaps, typename Load>
  HWY_NOINLINE void ByRows(const Panel& panel, Load load, const Lines& lines,
                           Candidates& candidates) const {
    constexpr int64_t kBatch = 16;
    const ProductTask task = panel.task;
    const int64_t distance = std::max<int64_t>(task.right_column_stride * task.right_size(), 1024);
    alignas(64) float sums[kBatch][kPanel];
    alignas(64) float squares[kPanel];
    alignas(64) float biases[kPanel];
    BiasBounds(panel, rows_.sign, biases);
    const int64_t count = std::exchange(candidates.count, 0);
    for (int64_t first = 0; first < count; first += kBatch) {
      const int32_t* rows = candidates.rows + first;
      const int64_t batch = std::min(kBatch, count - first);
      for (int i = 0; i < kPanel; i += kGroup) {
        int64_t pass = 0;
        const auto ahead = [&] { return AddressOf(lines[i + pass++ % kGroup]) + distance; };
        int64_t r = 2 - batch % 2;
        if (r == 1) {
          SumGroup<kGaps, 1, !kGaps>(task, rows, lines + i, load, ahead(), sums[0] + i,
                                     squares + i);
        } else {
          SumGroup<kGaps, 2, !kGaps>(task, rows, lines + i, load, ahead(), sums[0] + i,
                                     squares + i);
        }
        for (; r < batch; r += 2)
          SumGroup<kGaps, 2, false>(task, rows + r, lines + i, load, ahead(), sums[r] + i, nullptr);
      }
      uint64_t kept[kBatch] = {};
      MXPOOL_UNROLL for (int i = 0; i < kPanel; i += kLanes) {
        const ColumnTerms terms = TermsOf<kGaps>(squares + i, task.depth);
        for (int64_t r = 0; r < batch; ++r) {
          kept[r] |=
              Reaching<kGaps>(sums[r] + i, terms, Splat(TermOf<kGaps>(rows[r])), biases + i,
                              Splat(*thresholds_.floors(rows[r])), thresholds_.column_floors() + i)
              << i;
        }
      }
      for (int64_t r = 0; r < batch; ++r)
        candidates.Keep(rows[r], candidates.columns[first + r] & kept[r]);
    }
  }

  // A vector's worth of pairs.
  struct Pairs {
    alignas(64) float sums[kLanes];
    alignas(64) float squares[kLanes];
    alignas(64) float of_rows[kLanes];
    alignas(64) float biases[kLanes];
    alignas(64) float floors[kLanes];
    alignas(64) float column_floors[kLanes];
    const float* queries[kLanes];
    const std::byte* items[kLanes];
    uint64_t* owners[kLanes];
    int columns[kLanes];
  };

  template <bool kGaps, typename Load>
  HWY_NOINLINE void TestPairs(Pairs& pairs, int count, int64_t depth, Load load) const {
    for (int i = count; i < RoundUp(count, kGroup); ++i) {
      pairs.queries[i] = pairs.queries[0];
      pairs.items[i] = pairs.items[0];
    }
    for (int first = 0; first < count; first += kGroup) {
      Floats sums[kGroup];
      Floats squares[kGroup];
      MXPOOL_UNROLL for (int i = 0; i < kGroup; ++i) sums[i] = squares[i] = Splat(0);
      AlongDepth(depth, [&](int64_t k, const auto& mask) HWY_ATTR {
        MXPOOL_UNROLL for (int i = 0; i < kGroup; ++i) {
          const Floats item = mask(load(pairs.items[first + i], k));
          sums[i] = AddTerms<kGaps>(mask(hn::LoadU(kFloats, pairs.queries[first + i] + k)), item,
                                    sums[i]);
          if (!kGaps) squares[i] = hn::MulAdd(item, item, squares[i]);
        }
      });
      StoreSums(sums, pairs.sums + first);
      if (!kGaps) StoreSums(squares, pairs.squares + first);
    }
    const uint64_t kept = Reaching<kGaps>(pairs.sums, TermsOf<kGaps>(pairs.squares, depth),
                                          hn::Load(kFloats, pairs.of_rows), pairs.biases,
                                          hn::Load(kFloats, pairs.floors), pairs.column_floors);
    for (int i = 0; i < count; ++i) *pairs.owners[i] &= ~((~kept >> i & 1) << pairs.columns[i]);
  }

  template <bool kGaps, typename Load>
  HWY_NOINLINE void ByPairs(const Panel& panel, Load load, const Lines& lines,
                            Candidates& candidates) const {
    const ProductTask task = panel.task;
    Pairs pairs{};
    int count = 0;
    for (int64_t i = 0; i < candidates.count; ++i) {
      const int64_t row = candidates.rows[i];
      ForEachBit(candidates.columns[i], [&](int column) HWY_ATTR {
        pairs.of_rows[count] = TermOf<kGaps>(row);
        pairs.biases[count] = BiasBound(task, panel.first + column, rows_.sign);
        pairs.floors[count] = *thresholds_.floors(row);
        pairs.column_floors[count] = thresholds_.column_floors()[column];
        pairs.queries[count] = task.RowAt(row);
        pairs.items[count] = lines[column];
        pairs.owners[count] = candidates.columns + i;
        pairs.columns[count] = column;
        if (++count == kLanes) TestPairs<kGaps>(pairs, std::exchange(count, 0), task.depth, load);
      });
    }
    if (count > 0) TestPairs<kGaps>(pairs, count, task.depth, load);
    candidates.KeepOnly(panel.all());
  }

  const ScreenRows& rows_;
  const Thresholds& thresholds_;
  PanelLines& lines_;
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
