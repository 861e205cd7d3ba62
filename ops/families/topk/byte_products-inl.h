// The instructions that multiply 8-bit integers. They are assembly, because the best of them are
// optional within a vector target, and because through intrinsics g++ copies every sum in each
// step. Included once for each vector target.
#if defined(MXPOOL_BYTE_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_BYTE_PRODUCTS_INL_H_
#undef MXPOOL_BYTE_PRODUCTS_INL_H_
#else
#define MXPOOL_BYTE_PRODUCTS_INL_H_
#endif

#include "ops/families/linear/product_cpu-inl.h"
#include "ops/families/topk/screen_rows.h"
#include "storage/device/build_info.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

constexpr hn::ScalableTag<int32_t> kWords;
using Words = hn::Vec<hn::ScalableTag<int32_t>>;

constexpr bool kHasNarrowSums = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
constexpr bool kHasByteProducts = kHasNarrowSums || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON);

inline ByteLayout LayoutOfBytes() {
  const bool has_wide_sums = HasByteDotProducts(HWY_TARGET);
  if (!kHasByteProducts || (!has_wide_sums && !kHasNarrowSums)) return {};
  return {kPanelWidth<float>, has_wide_sums, kHasNarrowSums};
}

// Adds each word's four products to one sum of 32 bits, or in pairs to two of 16 bits, which wrap.
template <bool kWide>
HWY_INLINE Words AddByteProducts([[maybe_unused]] Words items, [[maybe_unused]] Words query,
                                 Words sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (!kWide) {
    Words pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
        : "+v"(sums.raw), "=&v"(pairs.raw)
        : "v"(items.raw), "v"(query.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX2) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(items.raw), "x"(query.raw));
  } else {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(items.raw), "v"(query.raw));
  }
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
#ifdef __ARM_FEATURE_DOTPROD
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(items.raw), "w"(query.raw));
#else
  asm(".arch armv8.2-a+crc+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(items.raw), "w"(query.raw));
#endif
#endif
  return sums;
}

// Adds each word's two sums of 16 bits.
HWY_INLINE Words WidenSums(Words sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vpmaddwd %1, %0, %0" : "+v"(sums.raw) : "v"(hn::Set(kWords, 0x10001).raw));
#endif
  return sums;
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
