// The CPU's product. A panel of the right operand is packed into cache once, with its columns
// across the lanes, and meets every row there. Each tile of results goes, still in registers, to a
// sink: `sink.Take(sums, row, column, valid columns)`. Included once for each vector target.
#if defined(MXPOOL_PRODUCT_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_PRODUCT_CPU_INL_H_
#undef MXPOOL_PRODUCT_CPU_INL_H_
#else
#define MXPOOL_PRODUCT_CPU_INL_H_
#endif

#include <hwy/highway.h>

#include "ops/families/linear/columns_cpu-inl.h"
#include "ops/families/linear/product_parts.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A tile's width in vectors. With 6 rows, a tile fills the target's 32 or 16 registers.
constexpr int kTileVectors = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 4 : 2;

template <typename T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;
template <typename T>
constexpr int kLanesOf = hn::MaxLanes(hn::ScalableTag<T>());
template <typename T>
constexpr int kPanelWidth = kTileVectors * kLanesOf<T>;

#if HWY_TARGET != HWY_SCALAR
// Four floats from `values`, four from `stride` further on, and so on.
template <typename D>
HWY_INLINE hn::Vec<D> LoadQuads(D d, const float* values, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, values);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadQuads(half, values + hn::MaxLanes(half) / 4 * stride, stride),
                       LoadQuads(half, values, stride));
  }
}

// Transposes each square of four floats in four vectors.
template <typename D>
HWY_INLINE void TransposeQuads(D d, hn::Vec<D> (&quads)[4]) {
  const auto low02 = hn::InterleaveLower(d, quads[0], quads[2]);
  const auto low13 = hn::InterleaveLower(d, quads[1], quads[3]);
  const auto high02 = hn::InterleaveUpper(d, quads[0], quads[2]);
  const auto high13 = hn::InterleaveUpper(d, quads[1], quads[3]);
  quads[0] = hn::InterleaveLower(d, low02, low13);
  quads[1] = hn::InterleaveUpper(d, low02, low13);
  quads[2] = hn::InterleaveLower(d, high02, high13);
  quads[3] = hn::InterleaveUpper(d, high02, high13);
}

// Turns four floats of each of a vector's worth of columns into four vectors of a panel.
template <int kWidth>
HWY_INLINE void TransposeFour(const float* columns, int64_t stride, float* panel) {
  const hn::ScalableTag<float> d;
  VectorOf<float> quads[4];
  MXPOOL_UNROLL for (int i = 0; i < 4; ++i) quads[i] =
      LoadQuads(d, columns + i * stride, 4 * stride);
  TransposeQuads(d, quads);
  MXPOOL_UNROLL for (int i = 0; i < 4; ++i) hn::Store(quads[i], d, panel + i * kWidth);
}
#endif

// Packs up to a vector's worth of columns, padded with zeros, into a panel that is kWidth wide.
template <int kWidth, bool kFetches, typename T>
HWY_INLINE void PackLanes(const ProductTask& task, const T* right, int count, T* panel) {
  constexpr int kLanes = kLanesOf<T>;
  const hn::ScalableTag<T> d;
  const int64_t depth = task.depth;
  const int64_t across = task.right_column_stride;
  const int64_t along = task.right_depth_stride;
  int64_t k = 0;
  if (count == kLanes && across == 1) {
    for (; k < depth; ++k) {
      if (kFetches)
        __builtin_prefetch(PointerTo(AddressOf(right + k * along) + kWidth * sizeof(T)), 0, 2);
      hn::Store(hn::LoadU(d, right + k * along), d, panel + k * kWidth);
    }
  }
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, float>) {
    if (count == kLanes && along == 1 && across == depth && (depth == 2 || depth == 3)) {
      VectorOf<T> lines[3];
      if (depth == 2) hn::LoadInterleaved2(d, right, lines[0], lines[1]);
      if (depth == 3) hn::LoadInterleaved3(d, right, lines[0], lines[1], lines[2]);
      hn::Store(lines[0], d, panel);
      hn::Store(lines[1], d, panel + kWidth);
      if (depth == 3) hn::Store(lines[2], d, panel + 2 * kWidth);
      return;
    }
    const uintptr_t ahead =
        AddressOf(right) + std::max<int64_t>(kFetchChunk, kLanes * across * sizeof(T));
    for (; count == kLanes && k + 4 <= depth; k += 4) {
      for (int line = 0; kFetches && line < kLanes / 4; ++line)
        FetchInStreams(ahead + k * kLanes * sizeof(T) + line * 64);
      TransposeFour<kWidth>(right + k, across, panel + k * kWidth);
    }
  }
#endif
  for (; k < depth; ++k) {
    T* lanes = panel + k * kWidth;
    hn::Store(hn::Zero(d), d, lanes);
    for (int lane = 0; lane < count; ++lane) lanes[lane] = right[lane * across + k * along];
  }
}

// Like PackLanes, for any columns of a task. Columns that cannot be read in place are first copied
// as float32.
template <int kWidth, typename T>
HWY_INLINE void PackColumns(const ProductTask& task, int64_t batch, int64_t column, int count,
                            T* panel) {
  if constexpr (std::is_same_v<T, float>) {
    if (task.listed == nullptr && task.right_column_stride == 1 && count == kLanesOf<T> &&
        !task.has_plain_right()) {
      return WidenLines({task.ColumnAt(column), task.right_format, task.right_depth_stride},
                        task.depth, count, panel, kWidth);
    }
    if (task.listed != nullptr || !task.has_plain_right()) {
      alignas(64) float lines[kLanesOf<T> * kChainLength];
      for (int i = 0; i < count; ++i) FetchAhead(task, column + i);
      for (int64_t k = 0; k < task.depth; k += kChainLength) {
        ProductTask part = task.Depth(k, std::min(kChainLength, task.depth - k));
        for (int i = 0; i < count; ++i) ReadColumn(part, column + i, lines + i * part.depth);
        part.right_column_stride = part.depth;
        part.right_depth_stride = 1;
        PackLanes<kWidth, false>(part, lines, count, panel + k * kWidth);
      }
      return;
    }
  }
  const T* right = reinterpret_cast<const T*>(task.right) + batch * task.right_batch_stride;
  PackLanes<kWidth, true>(task, right + column * task.right_column_stride, count, panel);
}

// How many of a panel's lanes are packed and multiplied, for `count` columns.
template <typename T>
constexpr int PackedWidth(int count) {
  return count <= kLanesOf<T> ? kLanesOf<T> : kPanelWidth<T>;
}

// The bias goes after the panel's last row.
template <typename T>
HWY_NOINLINE void PackPanel(const ProductTask& task, int64_t batch, int64_t column, int count,
                            T* panel) {
  for (int first = 0; first < PackedWidth<T>(count); first += kLanesOf<T>) {
    PackColumns<kPanelWidth<T>>(task, batch, column + std::min(first, count - 1),
                                std::clamp(count - first, 0, kLanesOf<T>), panel + first);
  }
  if (task.bias == nullptr) return;
  T* bias = panel + task.depth * kPanelWidth<T>;
  const T* given = reinterpret_cast<const T*>(task.bias);
  if (count < kPanelWidth<T> || task.listed != nullptr) {
    for (int i = 0; i < kPanelWidth<T>; ++i)
      bias[i] = i < count ? given[task.PlaceOf(column + i)] : 0;
    return;
  }
  const hn::ScalableTag<T> d;
  for (int i = 0; i < kPanelWidth<T>; i += kLanesOf<T>)
    hn::Store(hn::LoadU(d, given + column + i), d, bias + i);
}

// One step along the depth. narrow_cpu-inl.h has another kind.
struct SingleStep {
  template <typename V>
  HWY_INLINE static V Add(V left, V right, V sum) {
    return hn::MulAdd(left, right, sum);
  }
};

// The innermost loop of every product: some lines of `left` times a panel, for at least one step.
// Each step also calls `meanwhile`.
template <typename Step, typename T, int kRows, int kVectors, typename Meanwhile>
HWY_INLINE void SumTile(const T* left, int64_t line_stride, int64_t step_stride, int64_t steps,
                        const T* panel, int64_t panel_stride, VectorOf<T> (&sums)[kRows][kVectors],
                        const Meanwhile& meanwhile) {
  const hn::ScalableTag<T> d;
  const T* const end = panel + steps * panel_stride;
  MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  do {
    VectorOf<T> right[kVectors];
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) right[v] =
        hn::Load(d, panel + v * kLanesOf<T>);
    MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
      const VectorOf<T> factor = hn::Set(d, left[r * line_stride]);
      MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          Step::Add(factor, right[v], sums[r][v]);
    }
    // The widest panels do not fit the first cache, and pass faster than the hardware fetches them.
    if constexpr (sizeof(right) == kWidestPanel * sizeof(float)) {
      constexpr size_t kStepsAhead = 6;
      MXPOOL_UNROLL for (size_t at = 0; at < sizeof(right); at += 64)
          __builtin_prefetch(PointerTo(AddressOf(panel) + kStepsAhead * sizeof(right) + at));
    }
    meanwhile();
    left += step_stride;
    panel += panel_stride;
  } while (panel != end);
}

template <typename T, int kRows, int kVectors, typename Step, typename Sink>
HWY_INLINE void MultiplyTile(const ProductTask& task, const T* panel, int64_t row, int64_t column,
                             int count, Sink& sink) {
  const hn::ScalableTag<T> d;
  const int64_t stride = task.left_row_stride;
  VectorOf<T> sums[kRows][kVectors];
  SumTile<Step>(reinterpret_cast<const T*>(task.left) + row * stride, stride, 1, task.depth, panel,
                kPanelWidth<T>, sums, [] {});
  if (task.bias != nullptr) {
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const VectorOf<T> bias = hn::Load(d, panel + task.depth * kPanelWidth<T> + v * kLanesOf<T>);
      MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Add(sums[r][v], bias);
    }
  }
  sink.Take(sums, row, column, count);
}

// `strip` holds packed panels of `count` columns in all.
template <typename T, int kRows, typename Step, typename Sink>
HWY_INLINE void MultiplyRows(const ProductTask& task, const T* strip, int64_t row, int64_t column,
                             int count, Sink& sink) {
  for (int done = 0; done < count;
       done += kPanelWidth<T>, strip += (task.depth + 1) * kPanelWidth<T>) {
    const int left = std::min(count - done, kPanelWidth<T>);
    if (HWY_LIKELY(left > kLanesOf<T>)) {
      MultiplyTile<T, kRows, kTileVectors, Step>(task, strip, row, column + done, left, sink);
    } else {
      MultiplyTile<T, kRows, 1, Step>(task, strip, row, column + done, left, sink);
    }
  }
  sink.EndRows(row, kRows, column, count);
}

template <typename Step = SingleStep, typename T, typename Sink>
HWY_INLINE void MultiplyStrip(const ProductTask& task, const T* strip, int64_t row, int64_t end_row,
                              int64_t column, int count, Sink& sink) {
  constexpr int kRows = ProductPart::kTileRows;
  for (; row + kRows <= end_row; row += kRows)
    MultiplyRows<T, kRows, Step>(task, strip, row, column, count, sink);
  for (; row + 2 <= end_row; row += 2)
    MultiplyRows<T, 2, Step>(task, strip, row, column, count, sink);
  if (row < end_row) MultiplyRows<T, 1, Step>(task, strip, row, column, count, sink);
}

// For each tile's rows, the sink gets Take calls for up to kStrip columns, and then EndRows. Row
// numbers continue from one matrix of the batch to the next.
template <typename T, int kStrip, typename Sink>
HWY_INLINE void MultiplyPart(const ProductTask task, const ProductPart& part, Sink& sink) {
  static_assert(kStrip % kPanelWidth<T> == 0);
  alignas(64) T strip[(kChainLength + 1) * kStrip];
  const int64_t above = part.batch * task.rows;
  for (int64_t column = part.first_column; column < part.end_column; column += kStrip) {
    const int count = static_cast<int>(std::min<int64_t>(part.end_column - column, kStrip));
    for (int done = 0; done < count; done += kPanelWidth<T>) {
      PackPanel(task, part.batch, column + done, std::min(count - done, kPanelWidth<T>),
                strip + done * (task.depth + 1));
    }
    MultiplyStrip(task, strip, above + part.first_row, above + part.end_row, column, count, sink);
  }
}

// Like MultiplyPart, for float32 at any depth. The chains of a group of rows add up in a buffer.
template <int kStrip, typename Sink>
HWY_NOINLINE void MultiplyDeepPart(const ProductTask& task, const ProductPart& part, Sink& sink) {
  constexpr int64_t kRows = kStrip > 64 ? 128 : 256;  // so that `scores` fits a small stack
  constexpr int kWidth = kLanesOf<float>;
  alignas(64) float scores[kRows][kStrip];
  for (int64_t column = part.first_column; column < part.end_column; column += kStrip) {
    const int count = static_cast<int>(std::min<int64_t>(part.end_column - column, kStrip));
    for (int64_t first = part.first_row; first < part.end_row; first += kRows) {
      const int64_t rows = std::min(kRows, part.end_row - first);
      MultiplyOnThisThread(task.Rows(first, rows).Columns(column, count),
                           {reinterpret_cast<std::byte*>(scores), kStrip, false});
      for (int64_t r = 0; r < rows; ++r) {
        std::fill(scores[r] + count, scores[r] + RoundUp(count, kWidth), scores[r][0]);
        for (int done = 0; done < count; done += kWidth) {
          const VectorOf<float> tile[1][1] = {
              {hn::Load(hn::ScalableTag<float>(), scores[r] + done)}};
          sink.Take(tile, first + r, column + done, std::min(count - done, kWidth));
        }
        sink.EndRows(first + r, 1, column, count);
      }
    }
  }
}

template <typename T, int kRows, int kVectors>
HWY_INLINE void StoreTile(const VectorOf<T> (&sums)[kRows][kVectors], T* out, int64_t stride) {
  MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
    MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(sums[r][v], hn::ScalableTag<T>(), out + r * stride + v * kLanesOf<T>);
    }
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
