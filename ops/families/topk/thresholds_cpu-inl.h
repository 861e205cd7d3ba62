// How exact scores reach the heaps. Included once for each vector target.
#if defined(MXPOOL_THRESHOLDS_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_THRESHOLDS_CPU_INL_H_
#undef MXPOOL_THRESHOLDS_CPU_INL_H_
#else
#define MXPOOL_THRESHOLDS_CPU_INL_H_
#endif

#include <vector>

#include "ops/families/elementwise/vector_math-inl.h"
#include "ops/families/linear/product_cpu-inl.h"
#include "ops/families/topk/row_heaps.h"
#include "ops/families/topk/screen_rows.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

constexpr int kPanel = kPanelWidth<float>;

HWY_INLINE auto FallsShort(Floats scores, Floats threshold, bool ascending) {
  return ascending ? hn::Ge(scores, threshold) : hn::Le(scores, threshold);
}

template <typename Mask>
HWY_INLINE uint64_t BitsOf(Mask mask) {
  uint64_t bits = 0;
  hn::StoreMaskBits(kFloats, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

// Offers those of a row's scores that clear the threshold, and returns the threshold for later
// columns.
static HWY_NOINLINE float Scan(RowHeaps& heaps, int64_t row, const ItemIds& ids, int64_t column,
                               const float* scores, int64_t count, float threshold) {
  constexpr int64_t kWord = 64;
  const Order order = heaps.order();
  for (int64_t first = 0; first < count; first += kWord) {
    const int64_t end = std::min(first + kWord, count);
    uint64_t chosen = 0;
    int64_t at = first;
    for (; at + kLanes <= end; at += kLanes) {
      const Floats some = hn::LoadU(kFloats, scores + at);
      chosen |= BitsOf(hn::Not(FallsShort(some, Splat(threshold), order.ascending)))
                << (at - first);
    }
    for (; at < end; ++at)
      chosen |= static_cast<uint64_t>(order.Clears(scores[at], threshold)) << (at - first);
    if (chosen != 0) threshold = heaps.OfferSome(row, ids, column + first, scores + first, chosen);
  }
  return threshold;
}

// One thread's copy of the thresholds. The thread knows which ids are still to come, so its
// thresholds can dismiss ties, which the shared ones in RowHeaps cannot.
class Thresholds {
 public:
  // `rows` is null where no screen runs, and `has_bytes` says that the rows were rounded to 8 bits.
  Thresholds(RowHeaps& heaps, const ProductPart& part, const ItemIds& item_ids,
             const ScreenRows* rows = nullptr, bool has_bytes = false)
      : ids(item_ids),
        heaps_(heaps),
        rows_(rows),
        first_row_(part.first_row),
        ascending_(heaps.order().ascending),
        floors_(rows != nullptr ? part.end_row - part.first_row : 0),
        centred_floors_(has_bytes ? floors_.size() : 0) {
    for (int64_t row = part.first_row; row < part.end_row; ++row) Set(row, heaps.threshold(row));
  }

  // See ScreenRows::FloorOf.
  const float* floors(int64_t row) const { return floors_.data() + (row - first_row_); }
  // The floor for a bound that leaves out the query's product with the table's centre.
  float centred_floor(int64_t row) const { return centred_floors_[row - first_row_]; }

  template <int kRows, int kVectors>
  HWY_INLINE bool AllFallShort(const Floats (&scores)[kRows][kVectors], int64_t row) const {
    return ascending_ ? NoneClears<true>(scores, row) : NoneClears<false>(scores, row);
  }

  HWY_INLINE void Offer(int64_t row, int64_t column, const float* scores, int count) {
    Set(row, Scan(heaps_, row, ids, column, scores, count, thresholds_[row - first_row_]));
  }

  ItemIds ids;  // of the columns that are being offered

 private:
  HWY_INLINE void Set(int64_t row, float threshold) {
    thresholds_[row - first_row_] = threshold;
    if (rows_ == nullptr) return;
    const float floor = rows_->FloorOf(threshold);
    floors_[row - first_row_] = floor;
    if (centred_floors_.empty()) return;
    const float offset = rows_->offsets[row];
    centred_floors_[row - first_row_] = floor - (offset + kMargin * std::fabs(offset));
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

  RowHeaps& heaps_;
  const ScreenRows* rows_;
  int64_t first_row_;
  bool ascending_;
  float thresholds_[ProductPart::kMostRows];
  std::vector<float> floors_;
  std::vector<float> centred_floors_;
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
