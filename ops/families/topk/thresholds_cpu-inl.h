// How exact scores reach a sink. Included once for each vector target.
#if defined(MXPOOL_THRESHOLDS_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_THRESHOLDS_CPU_INL_H_
#undef MXPOOL_THRESHOLDS_CPU_INL_H_
#else
#define MXPOOL_THRESHOLDS_CPU_INL_H_
#endif

#include <vector>

#include "ops/families/elementwise/vector_math-inl.h"
#include "ops/families/linear/product_cpu-inl.h"
#include "ops/families/topk/product_search.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

constexpr int kPanel = kPanelWidth<float>;

template <typename V>
HWY_INLINE auto FallsShort(V scores, V threshold, bool ascending) {
  return ascending ? hn::Ge(scores, threshold) : hn::Le(scores, threshold);
}

template <typename T = float, typename Mask>
HWY_INLINE uint64_t BitsOf(Mask mask) {
  uint64_t bits = 0;
  hn::StoreMaskBits(hn::ScalableTag<T>(), mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

// A bit for each of up to 64 scores that clears the threshold.
template <typename T>
HWY_INLINE uint64_t Clearing(const T* scores, int64_t count, T threshold, Order order) {
  const hn::ScalableTag<T> d;
  uint64_t chosen = 0;
  int64_t at = 0;
  for (; at + kLanesOf<T> <= count; at += kLanesOf<T>) {
    const auto some = hn::LoadU(d, scores + at);
    chosen |= BitsOf<T>(hn::Not(FallsShort(some, hn::Set(d, threshold), order.ascending))) << at;
  }
  for (; at < count; ++at)
    chosen |= static_cast<uint64_t>(order.Clears(scores[at], threshold)) << at;
  return chosen;
}

// Offers those of a row's scores that clear the threshold. The outcome is that of the last 64.
template <typename T>
HWY_NOINLINE ScoreSink::Outcome Scan(ScoreSink& sink, int64_t row, const ItemIds& ids,
                                     int64_t column, const T* scores, int64_t count, T threshold) {
  constexpr int64_t kWord = 64;
  ScoreSink::Outcome outcome{threshold, 0};
  for (int64_t first = 0; first < count; first += kWord) {
    const uint64_t chosen = Clearing(scores + first, std::min(kWord, count - first),
                                     static_cast<T>(outcome.threshold), sink.order());
    if (chosen != 0) outcome = sink.OfferSome(row, ids, column + first, scores + first, chosen);
  }
  return outcome;
}

// One thread's copy of the thresholds. The thread knows which ids are still to come, so its
// thresholds can dismiss ties, which the sink's shared ones cannot.
class Thresholds {
 public:
  // `rows` is null where no screen runs, and `has_bytes` says that the rows were rounded to 8 bits.
  Thresholds(ScoreSink& sink, const ProductPart& part, const ItemIds& item_ids,
             const ScreenRows* rows = nullptr, bool has_bytes = false,
             const Mirror* mirror = nullptr)
      : ids(item_ids),
        sink_(sink),
        mirror_(mirror),
        rows_(rows),
        first_row_(part.first_row),
        order_(sink.order()),
        wide_(part.end_row - part.first_row),
        floors_(rows != nullptr ? wide_.size() : 0),
        centred_floors_(has_bytes ? wide_.size() : 0) {
    for (int64_t row = part.first_row; row < part.end_row; ++row) Set(row, sink.threshold(row));
    std::fill_n(column_floors_, kPanel, INFINITY);
  }

  double of_row(int64_t row) const { return wide_[row - first_row_]; }
  // See ScreenRows::FloorOf.
  const float* floors(int64_t row) const { return floors_.data() + (row - first_row_); }
  // The floor for a bound that leaves out ScreenRows::offsets.
  float centred_floor(int64_t row) const { return centred_floors_[row - first_row_]; }
  float OffsetOf(int64_t row) const {
    return rows_->offsets[row] + kMargin * std::fabs(rows_->offsets[row]);
  }

  bool is_mirrored() const { return mirror_ != nullptr; }
  // The floors that the panel's columns have as rows of the mirror. Without one they are infinite.
  const float* column_floors() const { return column_floors_; }
  // The panel's columns that have beaten some row's bar.
  uint64_t won() const { return won_; }

  // Starts on a panel. With a mirror, no other columns may be offered.
  HWY_INLINE void StartPanel(int64_t first, int count) {
    first_column_ = first;
    won_ = 0;
    if (mirror_ == nullptr) return;
    for (int i = 0; i < kPanel; ++i) {
      const double none = order_.ascending ? -INFINITY : INFINITY;
      SetColumn(i, i < count ? mirror_->sink.threshold(ids.Of(first + i)) : none);
      if (i >= count) column_floors_[i] = INFINITY;
    }
  }

  template <int kRows, int kVectors>
  HWY_INLINE bool AllFallShort(const Floats (&scores)[kRows][kVectors], int64_t row) const {
    return order_.ascending ? NoneClears<true>(scores, row) : NoneClears<false>(scores, row);
  }

  template <int kRows, int kVectors>
  HWY_INLINE bool AllFallShortInMirror(const Floats (&scores)[kRows][kVectors],
                                       int64_t column) const {
    auto all = hn::FirstN(kFloats, kLanes);
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Floats own = hn::LoadU(kFloats, of_columns_ + (column - first_column_) + v * kLanes);
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) all = hn::And(all, hn::Le(scores[r][v], own));
    }
    return hn::AllTrue(kFloats, all);
  }

  template <typename T>
  HWY_INLINE void Offer(int64_t row, int64_t column, const T* scores, int count) {
    if (count > 1 || order_.Clears(*scores, static_cast<T>(of_row(row)))) {
      const ScoreSink::Outcome outcome =
          Scan(sink_, row, ids, column, scores, count, static_cast<T>(of_row(row)));
      Set(row, outcome.threshold);
      won_ |= outcome.won << static_cast<uint64_t>(column - first_column_) % 64;
    }
    if (mirror_ != nullptr) OfferToMirror(row, column, scores, count);
  }

  ItemIds ids;  // of the columns that are being offered

 private:
  HWY_INLINE void Set(int64_t row, double threshold) {
    wide_[row - first_row_] = threshold;
    thresholds_[row - first_row_] = static_cast<float>(threshold);
    if (rows_ == nullptr) return;
    const float floor = rows_->FloorOf(threshold);
    floors_[row - first_row_] = floor;
    if (!centred_floors_.empty()) centred_floors_[row - first_row_] = floor - OffsetOf(row);
  }

  HWY_INLINE void SetColumn(int64_t i, double threshold) {
    wide_of_columns_[i] = threshold;
    of_columns_[i] = static_cast<float>(threshold);
    if (rows_ != nullptr) column_floors_[i] = rows_->FloorOf(threshold);
  }

  template <typename T>
  HWY_NOINLINE void OfferToMirror(int64_t row, int64_t column, const T* scores, int count) {
    ItemIds rows{mirror_->first_id};
    rows.lowest_to_come = mirror_->first_id + first_row_;
    for (int i = 0; i < count; ++i) {
      const int64_t place = column + i - first_column_;
      if (!order_.Clears<double>(scores[i], wide_of_columns_[place])) continue;
      SetColumn(place,
                mirror_->sink.OfferSome(ids.Of(column + i), rows, row, scores + i, 1).threshold);
    }
  }

  template <bool kAscending, int kRows, int kVectors>
  HWY_INLINE bool NoneClears(const Floats (&scores)[kRows][kVectors], int64_t row) const {
    auto all = hn::FirstN(kFloats, kLanes);
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats threshold = Splat(thresholds_[row - first_row_ + r]);
      if constexpr (HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128) {
        // x86's min and max return their second operand if either is NaN, so a NaN score cannot
        // hide a number here.
        Floats best = threshold;
        MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) {
          best = kAscending ? hn::Min(scores[r][v], best) : hn::Max(scores[r][v], best);
        }
        all = hn::And(all, FallsShort(best, threshold, kAscending));
      } else {
        for (int v = 0; v < kVectors; ++v)
          all = hn::And(all, FallsShort(scores[r][v], threshold, kAscending));
      }
    }
    return hn::AllTrue(kFloats, all);
  }

  ScoreSink& sink_;
  const Mirror* mirror_;
  const ScreenRows* rows_;
  int64_t first_row_;
  int64_t first_column_ = 0;
  uint64_t won_ = 0;
  Order order_;
  float thresholds_[ProductPart::kMostRows];
  std::vector<double> wide_;
  std::vector<float> floors_;
  std::vector<float> centred_floors_;
  double wide_of_columns_[kPanel];
  float of_columns_[kPanel];
  float column_floors_[kPanel];
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
