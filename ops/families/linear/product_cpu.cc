#include "ops/families/linear/product_parts.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/linear/product_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/linear/product_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

template <typename T>
struct StoreSink {
  template <int kRows, int kVectors>
  HWY_INLINE void Take(const VectorOf<T> (&sums)[kRows][kVectors], int64_t row, int64_t column,
                       int count) const {
    constexpr int kWidth = kVectors * kLanesOf<T>;
    T* place = reinterpret_cast<T*>(out.values) + row * out.row_stride + column;
    if (count == kWidth && !out.accumulates) return StoreTile<T>(sums, place, out.row_stride);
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

}  // namespace

void StorePart(const ProductTask& task, const ProductPart& part, const ProductOutput& out) {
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
  constexpr int64_t kWidestPanel = 64;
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
