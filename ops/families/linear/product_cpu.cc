#include "ops/families/linear/product_parts.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/linear/product_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/linear/narrow_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

template <typename T>
struct StoreSink {
  template <int kRows, int kVectors>
  HWY_INLINE void Take(VectorOf<T> (&sums)[kRows][kVectors], int64_t row, int64_t column,
                       int count) const {
    constexpr int kWidth = kVectors * kLanesOf<T>;
    T* place = reinterpret_cast<T*>(out.values) + row * out.row_stride + column;
    if (count == kWidth) {
      if (out.accumulates) {
        MXPOOL_UNROLL for (int r = 0; r < kRows; ++r) {
          MXPOOL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
              hn::Add(hn::LoadU(hn::ScalableTag<T>(), place + r * out.row_stride + v * kLanesOf<T>),
                      sums[r][v]);
        }
      }
      // The next tile's results, which would else be waited for when it ends.
      MXPOOL_UNROLL for (int r = kRows; r < 2 * kRows; ++r) {
        MXPOOL_UNROLL for (size_t at = 0; at < kWidth * sizeof(T); at += 64) __builtin_prefetch(
            PointerTo(AddressOf(place) + r * out.row_stride * sizeof(T) + at), 1, 2);
      }
      return StoreTile<T>(sums, place, out.row_stride);
    }
    T tile[kRows * kWidth];
    StoreTile<T>(sums, tile, kWidth);
    for (int r = 0; r < kRows; ++r, place += out.row_stride) {
      for (int i = 0; i < count; ++i) {
        place[i] = out.accumulates ? place[i] + tile[r * kWidth + i] : tile[r * kWidth + i];
      }
    }
  }

  HWY_INLINE void EndRows(int64_t /*row*/, int /*rows*/, int64_t /*column*/, int /*count*/) const {}

  ProductOutput out;
};

template <typename T>
HWY_NOINLINE void StorePartOf(const ProductTask& task, const ProductPart& part,
                              const ProductOutput& out) {
  StoreSink<T> sink{out};
  MultiplyPart<T, kPanelWidth<T>>(task, part, sink);
}

// A tile's rows become words once for a whole strip of panels.
template <typename Step>
HWY_NOINLINE void StoreNarrowPart(ProductTask task, const ProductPart& part, ProductOutput out) {
  constexpr int kWidth = kPanelWidth<float>;
  constexpr int64_t kRows = ProductPart::kTileRows;
  alignas(64) float strip[(kChainLength + 1) * kWidestPanel];
  alignas(64) float rows[kRows * kChainLength];
  task.right += part.batch * task.right_batch_stride * task.right_size();
  const int64_t above = part.batch * task.rows;
  const FloatLines left{task.left, task.right_format, task.left_row_stride};
  ProductTask words = task;
  words.depth = WordsOf<Step>(task.depth);
  words.left = reinterpret_cast<const std::byte*>(rows);
  words.left_row_stride = kChainLength;
  for (int64_t column = part.first_column; column < part.end_column; column += kWidestPanel) {
    const int count = static_cast<int>(std::min(part.end_column - column, kWidestPanel));
    for (int done = 0; done < count; done += kWidth) {
      float* panel = strip + done * (words.depth + 1);
      const int columns = std::min(count - done, kWidth);
      PackPanel(task, 0, column + done, columns, panel);
      PanelToWords<Step>(panel, kWidth, task.depth, PackedWidth<float>(columns));
      if (task.bias != nullptr)
        std::memmove(panel + words.depth * kWidth, panel + task.depth * kWidth,
                     sizeof(float) * kWidth);
    }
    for (int64_t row = above + part.first_row; row < above + part.end_row; row += kRows) {
      const int64_t height = std::min(kRows, above + part.end_row - row);
      WordsAlong<Step>(left.From(row), height, task.depth, rows, kChainLength);
      StoreSink<float> sink{
          {out.values + row * out.row_stride * sizeof(float), out.row_stride, out.accumulates}};
      MultiplyStrip<Step>(words, strip, 0, height, column, count, sink);
    }
  }
}

}  // namespace

void StorePart(const ProductTask& task, const ProductPart& part, const ProductOutput& out) {
  if (task.is_narrow) {
    return VisitStep(task.right_format,
                     [&](auto step) HWY_ATTR { StoreNarrowPart<decltype(step)>(task, part, out); });
  }
  (task.dtype == DType::kFloat32 ? StorePartOf<float> : StorePartOf<double>)(task, part, out);
}

void CopyColumn(const ProductTask& task, int64_t column, float* out) {
  ReadColumn(task, column, out);
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(StorePart);
HWY_EXPORT(CopyColumn);

void ReadColumnOnCpu(const ProductTask& task, int64_t column, float* out) {
  HWY_DYNAMIC_DISPATCH(CopyColumn)(task, column, out);
}

void MultiplyOnCpu(const ProductTask& task, const ProductOutput& out) {
  // One column would fill one lane, so the rows take the lanes. The terms and their order stay.
  if (task.columns == 1 && task.rows > 1 && task.batch == 1 && task.bias == nullptr &&
      task.right_depth_stride == 1 && out.row_stride == 1) {
    ProductTask flipped = task;
    std::swap(flipped.left, flipped.right);
    std::swap(flipped.rows, flipped.columns);
    flipped.right_column_stride = task.left_row_stride;
    return MultiplyOnCpu(flipped, out);
  }
  ForEachPart(task, kWidestPanel,
              [&](const ProductPart& part) { HWY_DYNAMIC_DISPATCH(StorePart)(task, part, out); });
}

void MultiplyOnThisThread(const ProductTask& task, const ProductOutput& out) {
  for (int64_t k = 0; k < task.depth; k += kChainLength) {
    HWY_DYNAMIC_DISPATCH(StorePart)
    (task.Depth(k, std::min(kChainLength, task.depth - k)), {0, 0, task.rows, 0, task.columns},
     {out.values, out.row_stride, out.accumulates || k > 0});
  }
}

}  // namespace mxpool
#endif
