// The exact scores of what the screens leave. Included once for each vector target.
#if defined(MXPOOL_EXACT_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_EXACT_CPU_INL_H_
#undef MXPOOL_EXACT_CPU_INL_H_
#else
#define MXPOOL_EXACT_CPU_INL_H_
#endif

#include "ops/families/topk/panel_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// Offers a product's tiles. Nearly every tile is dismissed while still in registers.
struct SelectSink {
  template <int kRows, int kVectors>
  HWY_INLINE void Take(const Floats (&scores)[kRows][kVectors], int64_t row, int64_t column,
                       int count) {
    column += first_column;
    if (HWY_LIKELY(thresholds.AllFallShort(scores, row)) &&
        (!thresholds.is_mirrored() || thresholds.AllFallShortInMirror(scores, column))) {
      return;
    }
    alignas(64) float tile[kRows][kVectors * kLanes];
    StoreTile<float>(scores, tile[0], kVectors * kLanes);
    for (int r = 0; r < kRows; ++r) thresholds.Offer(row + r, column, tile[r], count);
  }

  HWY_INLINE void EndRows(int64_t /*row*/, int /*rows*/, int64_t /*column*/, int /*count*/) const {}

  Thresholds& thresholds;
  int64_t first_column;  // what `thresholds` calls the task's first column
};

// Not inlined, so that a deep product does not also carry this function's panel on its stack.
static HWY_NOINLINE void OfferShallowProduct(const ProductTask& task, const ProductPart& part,
                                             SelectSink sink) {
  MultiplyPart<float, kPanel>(task, part, sink);
}

static HWY_NOINLINE void OfferProduct(const ProductTask& task, const ProductPart& part,
                                      SelectSink sink) {
  if (task.depth > kChainLength) return MultiplyDeepPart<kPanel>(task, part, sink);
  OfferShallowProduct(task, part, sink);
}

// For vectors of fewer than kLeastScreenedDepth values, which are scaled across the lanes.
static HWY_NOINLINE void OfferShortCosines(const ProductTask task, const ProductPart& part,
                                           Thresholds& thresholds) {
  const hn::Rebind<float, decltype(kDoubles)> d;
  SelectSink sink{thresholds, 0};
  alignas(64) float strip[kLeastScreenedDepth][kPanel] = {};
  for (int64_t first = part.first_column; first < part.end_column; first += kPanel) {
    const int count = Panel::At(task, first, part.end_column).count;
    PackPanel(task, 0, first, count, strip[0]);
    MXPOOL_UNROLL for (int i = 0; i < kPanel; i += kDoubleLanes) {
      Doubles squares = hn::Zero(kDoubles);
      for (int64_t k = 0; k < task.depth; ++k)
        squares = hn::Add(squares, hn::Mul(LoadDoubles(strip[k] + i), LoadDoubles(strip[k] + i)));
      // As ScaleToUnit, since no square of a float is so small that this sum would change it.
      const Doubles scales =
          hn::Div(hn::Set(kDoubles, 1), hn::Sqrt(hn::Add(squares, hn::Set(kDoubles, DBL_MIN))));
      for (int64_t k = 0; k < task.depth; ++k)
        hn::StoreU(hn::DemoteTo(d, hn::Mul(LoadDoubles(strip[k] + i), scales)), d, strip[k] + i);
    }
    MultiplyStrip(task, strip[0], part.first_row, part.end_row, first, count, sink);
  }
}

// Computes single scores with the same chains of multiply-adds as the product. Each step of a chain
// waits for the step before, so each lane has a pair of its own.
class PairProducts {
 public:
  static void Offer(const Panel& panel, const PanelLines& lines, const Candidates& candidates,
                    Thresholds& thresholds) {
    PairProducts pairs;
    int count = 0;
    for (int64_t i = 0; i < candidates.count; ++i) {
      ForEachBit(candidates.columns[i], [&](int column) HWY_ATTR {
        pairs.rows_[count] = candidates.rows[i];
        pairs.columns_[count] = panel.first + column;
        pairs.queries_[count] = panel.task.RowAt(candidates.rows[i]);
        pairs.items_[count] = lines[column];
        if (++count == kPairs) pairs.Flush(panel.task, std::exchange(count, 0), thresholds);
      });
    }
    if (count > 0) pairs.Flush(panel.task, count, thresholds);
  }

 private:
  using D = hn::CappedTag<float, 8>;
  using V = hn::Vec<D>;
  static constexpr int kPairs = hn::MaxLanes(D());
  using Lines = const float* [kPairs];

#if HWY_TARGET != HWY_SCALAR
  template <typename Tag>
  static HWY_INLINE hn::Vec<Tag> QuadsOf(Tag d, const float* const* lines, int64_t k) {
    if constexpr (hn::MaxLanes(Tag()) == 4) {
      return hn::LoadU(d, *lines + k);
    } else {
      const hn::Half<Tag> half;
      return hn::Combine(d, QuadsOf(half, lines + 4, k), QuadsOf(half, lines, k));
    }
  }

  // Four steps of every line, with a line in each lane.
  static HWY_INLINE void LoadSteps(const Lines& lines, int64_t k, V (&steps)[4]) {
    MXPOOL_UNROLL for (int i = 0; i < 4; ++i) steps[i] = QuadsOf(D(), lines + i, k);
    TransposeQuads(D(), steps);
  }
#endif

  HWY_INLINE V Chains(int64_t k, int64_t end) const {
    V sums = hn::Zero(D());
#if HWY_TARGET != HWY_SCALAR
    for (; k + 4 <= end; k += 4) {
      V left[4];
      V right[4];
      LoadSteps(queries_, k, left);
      LoadSteps(items_, k, right);
      MXPOOL_UNROLL for (int i = 0; i < 4; ++i) sums = hn::MulAdd(left[i], right[i], sums);
    }
#endif
    for (; k < end; ++k) {
      float left[kPairs];
      float right[kPairs];
      for (int i = 0; i < kPairs; ++i)
        std::tie(left[i], right[i]) = std::pair(queries_[i][k], items_[i][k]);
      sums = hn::MulAdd(hn::LoadU(D(), left), hn::LoadU(D(), right), sums);
    }
    return sums;
  }

  HWY_NOINLINE void Flush(const ProductTask& task, int count, Thresholds& thresholds) {
    std::fill(queries_ + count, queries_ + kPairs, queries_[0]);
    std::fill(items_ + count, items_ + kPairs, items_[0]);
    float scores[kPairs] = {};
    for (int64_t first = 0; first < task.depth; first += kChainLength) {
      const int64_t end = std::min(first + kChainLength, task.depth);
      float ends[kPairs];
      hn::StoreU(Chains(first, end), D(), ends);
      for (int i = 0; i < count; ++i) {
        if (end == task.depth) ends[i] += task.BiasAt(columns_[i]);
        scores[i] = first == 0 ? ends[i] : scores[i] + ends[i];
      }
    }
    for (int i = 0; i < count; ++i) thresholds.Offer(rows_[i], columns_[i], scores + i, 1);
  }

  int64_t rows_[kPairs] = {};
  int64_t columns_[kPairs] = {};
  Lines queries_ = {};
  Lines items_ = {};
};

// `query_of` and `item_of` give the vectors' own values, as floats or doubles.
template <typename QueryOf, typename ItemOf>
HWY_NOINLINE void OfferDistances(const Panel& panel, const Candidates& candidates,
                                 const QueryOf& query_of, const ItemOf& item_of,
                                 Thresholds& thresholds) {
  for (int64_t i = 0; i < candidates.count; ++i) {
    const int64_t row = candidates.rows[i];
    ForEachBit(candidates.columns[i], [&](int column) HWY_ATTR {
      const double distance = SumOfSquares(panel.task.depth, query_of(row), item_of(column)) +
                              panel.task.BiasAt(panel.first + column);
      thresholds.Offer(row, panel.first + column, &distance, 1);
    });
  }
}

// For vectors of fewer than kLeastScreenedDepth values, which lie across the lanes here. Measuring
// them costs no more than a screen would.
class ShortDistances {
 public:
  HWY_INLINE explicit ShortDistances(const Panel& panel) : panel_(panel) {
    const ProductTask& task = panel.task;
    const int64_t lines = task.depth + (task.bias != nullptr ? 1 : 0);
    if (task.right_format != FloatFormat::kFloat64) {
      alignas(64) float floats[kLeastScreenedDepth][kPanel];
      PackPanel(task, 0, panel.first, panel.count, floats[0]);
      for (int64_t k = 0; k < lines; ++k) {
        MXPOOL_UNROLL for (int i = 0; i < kPanel; i += kDoubleLanes) {
          hn::Store(LoadDoubles(floats[k] + (panel.count > kLanes ? i : i % kLanes)), kDoubles,
                    items_[k] + i);
        }
      }
      return;
    }
    for (int i = 0; i < kPanel; ++i) {
      const int64_t column = panel.first + std::min(i, panel.count - 1);
      const auto* line = reinterpret_cast<const double*>(task.ColumnAt(column));
      for (int64_t k = 0; k < task.depth; ++k) items_[k][i] = line[k];
      items_[task.depth][i] = task.BiasAt(column);
    }
  }

  HWY_INLINE void Offer(int64_t row, const double* query, int64_t depth,
                        Thresholds& thresholds) const {
    constexpr int kVectors = kPanel / kDoubleLanes;
    const auto items = [&](int64_t k, int v)
                           HWY_ATTR { return hn::Load(kDoubles, items_[k] + v * kDoubleLanes); };
    const auto square = [&](int64_t k, int v) HWY_ATTR {
      const Doubles gaps = hn::Sub(hn::Set(kDoubles, query[k]), items(k, v));
      return hn::Mul(gaps, gaps);
    };
    Doubles sums[kVectors];
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = square(0, v);
    for (int64_t k = 1; k < depth; ++k) {
      MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], square(k, v));
    }
    if (panel_.task.bias != nullptr) {
      MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], items(depth, v));
    }
    const Doubles threshold = hn::Set(kDoubles, thresholds.of_row(row));
    auto all = hn::Ge(sums[0], threshold);
    MXPOOL_UNROLL for (int v = 1; v < kVectors; ++v) all = hn::And(all, hn::Ge(sums[v], threshold));
    if (HWY_LIKELY(hn::AllTrue(kDoubles, all))) return;
    alignas(64) double distances[kPanel];
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v)
        hn::Store(sums[v], kDoubles, distances + v * kDoubleLanes);
    thresholds.Offer(row, panel_.first, distances, panel_.count);
  }

 private:
  const Panel& panel_;
  alignas(64) double items_[kLeastScreenedDepth][kPanel];  // the biases follow the last value
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
