// Reads lines of a product's operands as float32, whatever their format and layout.
// Included once for each vector target.
#if defined(MXPOOL_COLUMNS_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_COLUMNS_CPU_INL_H_
#undef MXPOOL_COLUMNS_CPU_INL_H_
#else
#define MXPOOL_COLUMNS_CPU_INL_H_
#endif

#include <hwy/highway.h>

#include "ops/families/linear/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls visit(load), where load(values, k) loads one vector from element k on, as float32. It does
// nothing for a format that only scalar code converts.
template <typename Visit>
HWY_INLINE void VisitLoader(FloatFormat format, const Visit& visit) {
  using D = hn::ScalableTag<float>;
  // On other targets, Highway's float16 conversion does not handle infinity.
  constexpr bool kConvertsHalves =
      (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON);
  const auto visit_narrow = [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    visit([](const std::byte* values, int64_t k) HWY_ATTR {
      const T* narrow = reinterpret_cast<const T*>(values);
      return hn::PromoteTo(D(), hn::LoadU(hn::Rebind<T, D>(), narrow + k));
    });
  };
  if (format == FloatFormat::kFloat32) {
    visit([](const std::byte* values, int64_t k)
              HWY_ATTR { return hn::LoadU(D(), reinterpret_cast<const float*>(values) + k); });
  } else if (format == FloatFormat::kBfloat16) {
    visit_narrow(hwy::bfloat16_t{});
  } else if constexpr (kConvertsHalves) {
    if (format == FloatFormat::kFloat16) visit_narrow(hwy::float16_t{});
  }
}

HWY_INLINE void ReadColumn(const ProductTask& task, int64_t column, float* HWY_RESTRICT out) {
  const std::byte* in = task.ColumnAt(column);
  const int64_t step = task.right_depth_stride * SizeOf(task.right_format);
  int64_t k = 0;
  if (task.right_depth_stride == 1) {
    VisitLoader(task.right_format, [&](const auto& load) HWY_ATTR {
      const hn::ScalableTag<float> d;
      constexpr int64_t kWidth = hn::MaxLanes(d);
      for (const int64_t last = task.depth - kWidth; k <= last; k += kWidth)
        hn::StoreU(load(in, k), d, out + k);
    });
  }
  if (task.right_format == FloatFormat::kFloat32) {
    for (; k < task.depth; ++k) out[k] = LoadUnaligned<float>(in + k * step);
  } else if (task.right_format == FloatFormat::kFloat64 && task.right_depth_stride == 1) {
    for (; k < task.depth; ++k) out[k] = static_cast<float>(reinterpret_cast<const double*>(in)[k]);
  }
  for (; k < task.depth; ++k)
    out[k] = static_cast<float>(LoadFloat(task.right_format, in + k * step));
}

// Copies the first `width` values of `count` lines as float32.
HWY_INLINE void WidenLines(const FloatLines& lines, int64_t count, int64_t width,
                           float* HWY_RESTRICT out, int64_t out_stride) {
  const int64_t size = SizeOf(lines.format);
  int64_t done = 0;
  VisitLoader(lines.format, [&](const auto& load) HWY_ATTR {
    const hn::ScalableTag<float> d;
    constexpr int64_t kWidth = hn::MaxLanes(d);
    done = RoundDown(width, kWidth);
    for (int64_t line = 0; line < count; ++line) {
      const std::byte* in = lines.values + line * lines.stride * size;
      for (int64_t k = 0; k < done; k += kWidth)
        hn::StoreU(load(in, k), d, out + line * out_stride + k);
    }
  });
  for (int64_t k = done; k < width; ++k) {
    for (int64_t line = 0; line < count; ++line)
      out[line * out_stride + k] =
          static_cast<float>(LoadFloat(lines.format, lines.From(line, k).values));
  }
}

constexpr uintptr_t kFetchChunk = 16384;

// The hardware's prefetcher cannot follow the walk that packs a panel. Called for each cache line
// in turn, this fetches a chunk as several streams side by side, which memory serves faster than
// one.
HWY_INLINE void FetchInStreams(uintptr_t address) {
  constexpr uintptr_t kStreams = 4;
  const uintptr_t line = address % kFetchChunk / 64;
  const uintptr_t offset = line % kStreams * (kFetchChunk / kStreams) + line / kStreams * 64;
  __builtin_prefetch(PointerTo(RoundDown(address, kFetchChunk) + offset), 0, 2);
}

HWY_INLINE void FetchNextChunk(const void* place, uintptr_t bytes) {
  const uintptr_t start = AddressOf(place) + kFetchChunk;
  for (uintptr_t line = RoundUp<uintptr_t>(start, 64); line < start + bytes; line += 64)
    FetchInStreams(line);
}

// For a walk over the columns in their order: prefetches one column's worth of bytes, some way
// ahead.
HWY_INLINE void FetchAhead(const ProductTask& task, int64_t column) {
  constexpr int64_t kColumnsAhead = 16;
  if (task.right_depth_stride != 1) return;
  const uintptr_t bytes = task.depth * SizeOf(task.right_format);
  if (task.listed == nullptr && task.right_column_stride == task.depth) {
    FetchNextChunk(task.ColumnAt(column), bytes);
  } else if (column + kColumnsAhead < task.columns) {
    const uintptr_t start = AddressOf(task.ColumnAt(column + kColumnsAhead));
    for (uintptr_t line = RoundDown<uintptr_t>(start, 64); line < start + bytes; line += 64)
      __builtin_prefetch(PointerTo(line), 0, 2);
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
