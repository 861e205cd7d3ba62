// The screen that multiplies operands rounded to 8 bits. It serves searches of many rows, which are
// limited by arithmetic, and an index, which is limited by reading memory. Included once for each
// vector target.
#if defined(MXPOOL_BYTE_SCREEN_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_BYTE_SCREEN_CPU_INL_H_
#undef MXPOOL_BYTE_SCREEN_CPU_INL_H_
#else
#define MXPOOL_BYTE_SCREEN_CPU_INL_H_
#endif

#include "ops/families/topk/byte_products-inl.h"
#include "ops/families/topk/screens_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// Rounds a vector's worth of columns, packed across the lanes. It overwrites `strip`.
HWY_INLINE void RoundLanes(float* strip, int64_t depth, const Rounding& rounding, int32_t* words) {
  const int64_t quads = ByteLayout::Quads(depth);
  const Floats least = Splat(kShortestLength * kShortestLength);
  Floats largest[2] = {Splat(kShortestLength), Splat(kShortestLength)};
  Floats squares = least;
  Floats heaviest = least;
  for (int64_t k = depth; k < 4 * quads; ++k) hn::Store(Splat(0), kFloats, strip + k * kLanes);
  for (int64_t first = 0; first < depth; first += ByteLayout::kBlock) {
    Floats sums[4] = {Splat(0), Splat(0), Splat(0), Splat(0)};
    for (int64_t k = first; k < std::min(first + ByteLayout::kBlock, depth); k += 4) {
      MXPOOL_UNROLL for (int i = 0; i < 4; ++i) {
        float* place = strip + (k + i) * kLanes;
        const Floats values = hn::Sub(hn::Load(kFloats, place), Splat(rounding.centre[k + i]));
        hn::Store(values, kFloats, place);
        largest[i % 2] = hn::Max(largest[i % 2], hn::Abs(values));
        sums[i] = hn::MulAdd(values, values, sums[i]);
      }
    }
    const Floats halves[2] = {hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])};
    squares = hn::Add(squares, hn::Add(halves[0], halves[1]));
    heaviest = hn::Max(heaviest, hn::Max(halves[0], halves[1]));
  }
  Floats units = hn::Min(hn::Div(Splat(127), hn::Max(largest[0], largest[1])),
                         hn::Div(Splat(rounding.length), hn::Sqrt(squares)));
  if (!rounding.layout.has_wide_sums)
    units = hn::Min(units, hn::Div(Splat(ByteLayout::kItemHalf), hn::Sqrt(heaviest)));

  // Adding kMagic + 128 rounds a float to a whole number, and leaves that number plus 128 in the
  // lowest byte.
  constexpr float kMagic = 0x1.8p23F;
  const hn::RebindToUnsigned<decltype(kFloats)> d;
  const auto upper_bits = hn::Set(d, BitCast<uint32_t>(kMagic) * 0x101U);
  const auto to_signed = hn::Set(d, rounding.layout.has_unsigned_items ? 0 : 0x80808080U);
  for (int64_t quad = 0; quad < quads; ++quad) {
    const auto byte = [&](int i) HWY_ATTR {
      const Floats values = hn::Load(kFloats, strip + (4 * quad + i) * kLanes);
      return hn::BitCast(d, hn::MulAdd(values, units, Splat(kMagic + 128)));
    };
    const auto word = hn::Add(hn::Add(byte(0), hn::ShiftLeft<8>(byte(1))),
                              hn::Add(hn::ShiftLeft<16>(byte(2)), hn::ShiftLeft<24>(byte(3))));
    hn::Store(hn::Xor(hn::Sub(word, upper_bits), to_signed), d,
              reinterpret_cast<uint32_t*>(words) + quad * kPanel);
  }
  // A column that is out of range, or holds NaN, gets an infinite bound.
  const auto fits = hn::Le(squares, Splat(kLongestLength * kLongestLength));
  auto* scales = reinterpret_cast<float*>(words) + quads * kPanel;
  hn::Store(hn::IfThenElseZero(fits, hn::Div(Splat(1), units)), kFloats, scales);
  const float of_squares = rounding.metric == Metric::kL2 ? Scoring::kShrink
                           : rounding.prefix > 0          ? 0.5F
                                                          : 0;
  const float share = of_squares * (1 - SumError(depth));
  const Floats biases = hn::NegMulAdd(Splat(share), squares, hn::Load(kFloats, scales + kPanel));
  hn::Store(hn::IfThenElse(fits, biases, Splat(INFINITY)), kFloats, scales + kPanel);
}

// Allocates one vector's width of columns at their whole depth. A thread's stack may be too small
// to hold them.
inline auto NewStrip(int64_t depth) {
  return NewAligned<float>(4 * ByteLayout::Quads(depth) * kLanes);
}

// Rounds a panel into `words`, which has ByteLayout::PanelWords elements. `strip` is from NewStrip.
static HWY_NOINLINE void RoundPanel(const Panel& panel, PanelLines& lines, const Rounding& rounding,
                                    float sign, float* strip, int32_t* words) {
  ProductTask task = lines.AsTask(panel);
  task.depth = rounding.DepthOf(task);
  float* biases = reinterpret_cast<float*>(words) + (ByteLayout::Quads(task.depth) + 1) * kPanel;
  BiasBounds(panel, sign, biases);
  if (rounding.prefix > 0 && rounding.metric != Metric::kL2) {
    lines.Load(panel, panel.all());
    for (int i = 0; i < panel.count; ++i) {
      const float length = LengthScreen::LengthOf(lines[i], panel.task.depth);
      biases[i] = length < INFINITY
                      ? biases[i] + (0.5F + SumError(panel.task.depth)) * length * length
                      : INFINITY;
    }
  }
  for (int lane = 0; lane < kPanel; lane += kLanes) {
    PackColumns<kLanes>(task, 0, std::min(lane, panel.count - 1),
                        std::clamp(panel.count - lane, 0, kLanes), strip);
    RoundLanes(strip, task.depth, rounding, words + lane);
  }
}

class ByteScreen {
 public:
  ByteScreen(const ScreenRows& rows, const Thresholds& thresholds, int64_t depth)
      : rows_(rows), thresholds_(thresholds), quads_(ByteLayout::Quads(depth)) {}

  // `words` is the rounded panel.
  void Narrow(const ByteLayout& layout, const int32_t* words, Candidates& candidates) const {
    if constexpr (kHasNarrowSums) {
      if (!layout.has_wide_sums) return NarrowInTiles<false>(words, candidates);
    }
    NarrowInTiles<true>(words, candidates);
  }

 private:
  template <bool kWide>
  HWY_NOINLINE void NarrowInTiles(const int32_t* words, Candidates& candidates) const {
    constexpr int kRows = ProductPart::kTileRows;
    const int64_t count = std::exchange(candidates.count, 0);
    int64_t i = 0;
    for (; i + kRows <= count; i += kRows) NarrowTile<kWide, kRows>(words, i, candidates);
    for (; i + 2 <= count; i += 2) NarrowTile<kWide, 2>(words, i, candidates);
    if (i < count) NarrowTile<kWide, 1>(words, i, candidates);
  }

  // The sums of the block that starts at word `at` of each query.
  template <bool kWide, int kRows>
  static HWY_INLINE void MultiplyBlock(const int32_t* items, const int32_t* const (&queries)[kRows],
                                       int64_t at, int64_t quads,
                                       Words (&sums)[kRows][kTileVectors]) {
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Words start = hn::Set(kWords, queries[r][at] + (kWide ? queries[r][kSlackWord] : 0));
      MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) sums[r][v] = start;
    }
    const int64_t last = at + quads;
    do {
      ++at;
      Words right[kTileVectors];
      MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        right[v] = hn::Load(kWords, items + v * kLanes);
      }
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Words query = hn::Set(kWords, queries[r][at]);
        MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          sums[r][v] = AddByteProducts<kWide>(right[v], query, sums[r][v]);
        }
      }
      items += kPanel;
    } while (at != last);
  }

  // The integer products over the whole depth, plus each query's slack for rounding.
  template <bool kWide, int kRows>
  HWY_INLINE void Multiply(const int32_t* items, const int32_t* const (&queries)[kRows],
                           Words (&totals)[kRows][kTileVectors]) const {
    if constexpr (kWide) return MultiplyBlock<true>(items, queries, kFirstBlock, quads_, totals);
    constexpr int64_t kQuads = ByteLayout::kBlock / 4;
    // The totals of earlier blocks stay in memory, since one block's sums take nearly every
    // register.
    alignas(64) int32_t earlier[kRows][kPanel];
    int64_t at = kFirstBlock;
    for (int64_t left = quads_;; left -= kQuads, at += kQuads + 1, items += kQuads * kPanel) {
      MultiplyBlock<false>(items, queries, at, std::min(left, kQuads), totals);
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
        MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          const Words before = at == kFirstBlock ? hn::Set(kWords, queries[r][kSlackWord])
                                                 : hn::Load(kWords, earlier[r] + v * kLanes);
          totals[r][v] = hn::Add(WidenSums(totals[r][v]), before);
        }
      }
      if (left <= kQuads) return;
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
        MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          hn::Store(totals[r][v], kWords, earlier[r] + v * kLanes);
        }
      }
    }
  }

  HWY_INLINE Floats ColumnFloors(int64_t row, int vector) const {
    return hn::Sub(hn::LoadU(kFloats, thresholds_.column_floors() + vector * kLanes),
                   Splat(thresholds_.OffsetOf(row)));
  }

  template <bool kWide, int kRows>
  HWY_INLINE void NarrowTile(const int32_t* words, int64_t first, Candidates& candidates) const {
    const int32_t* rows = candidates.rows + first;
    const int32_t* queries[kRows];
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
      queries[r] = rows_.rounded + rows[r] * rows_.row_words;
      asm("" : "+r"(queries[r]));  // stops g++ deriving each row from the first in every step
    }
    Words totals[kRows][kTileVectors];
    Multiply<kWide>(words, queries, totals);
    const float* scales = reinterpret_cast<const float*>(words) + quads_ * kPanel;
    Floats bounds[kRows][kTileVectors];
    auto all = hn::FirstN(kFloats, kLanes);
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
      MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        const Floats scaled =
            hn::Mul(hn::ConvertTo(kFloats, totals[r][v]), hn::Load(kFloats, scales + v * kLanes));
        bounds[r][v] = hn::MulAdd(scaled, Splat(BitCast<float>(queries[r][kUnitWord])),
                                  hn::Load(kFloats, scales + kPanel + v * kLanes));
      }
      Floats best = bounds[r][0];  // no bound is NaN
      MXPOOL_UNROLL for (int v = 1; v < kTileVectors; ++v) best = hn::Max(best, bounds[r][v]);
      all = hn::And(all, hn::Le(best, Splat(thresholds_.centred_floor(rows[r]))));
    }
    if (thresholds_.is_mirrored()) {
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
        MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          all = hn::And(all, hn::Le(bounds[r][v], ColumnFloors(rows[r], v)));
        }
      }
    }
    if (HWY_LIKELY(hn::AllTrue(kFloats, all))) return;
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats floor = Splat(thresholds_.centred_floor(rows[r]));
      uint64_t dismissed = 0;
      MXPOOL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        auto falls_short = hn::Le(bounds[r][v], floor);
        if (thresholds_.is_mirrored())
          falls_short = hn::And(falls_short, hn::Le(bounds[r][v], ColumnFloors(rows[r], v)));
        dismissed |= BitsOf(falls_short) << (v * kLanes);
      }
      candidates.Keep(rows[r], candidates.columns[first + r] & ~dismissed);
    }
  }

  const ScreenRows& rows_;
  const Thresholds& thresholds_;
  int64_t quads_;
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
