// Operands of 16 bits for the CPU's product. They enter its innermost loop as words of 32 bits: a
// value widened to float32 or, for bfloat16's dot products, the pair of values of two steps.
// Included once for each vector target.
#if defined(MXPOOL_NARROW_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_NARROW_CPU_INL_H_
#undef MXPOOL_NARROW_CPU_INL_H_
#else
#define MXPOOL_NARROW_CPU_INL_H_
#endif

#include "ops/families/linear/product_cpu-inl.h"
#include "storage/device/build_info.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

constexpr hn::ScalableTag<uint32_t> kPairs;

// Two steps along the depth. The earlier one is in the low half of each word.
struct PairedStep {
  HWY_INLINE static VectorOf<float> Add(VectorOf<float> left, VectorOf<float> right,
                                        VectorOf<float> sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // Highway has no target with this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
#else
    const hn::ScalableTag<float> d;
    const auto high = [&](VectorOf<float> pairs) HWY_ATTR {
      return hn::BitCast(d, hn::And(hn::BitCast(kPairs, pairs), hn::Set(kPairs, 0xFFFF0000U)));
    };
    const auto low = [&](VectorOf<float> pairs) HWY_ATTR {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(kPairs, pairs)));
    };
    return hn::MulAdd(low(left), low(right), hn::MulAdd(high(left), high(right), sum));
#endif
  }
};

template <typename Step>
constexpr bool kIsPaired = std::is_same_v<Step, PairedStep>;

// How many words hold this many steps.
template <typename Step>
constexpr int64_t WordsOf(int64_t steps) {
  return kIsPaired<Step> ? CeilDiv<int64_t>(steps, 2) : steps;
}

// Calls visit(step) with the kind of step for two operands in this format. The scalar target takes
// pairs with no gain, so that their layout is tested on every processor.
template <typename Visit>
HWY_INLINE void VisitStep([[maybe_unused]] FloatFormat format, const Visit& visit) {
  constexpr bool kIsScalar = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;
  if constexpr (kIsScalar || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)) {
    if (format == FloatFormat::kBfloat16 && (kIsScalar || HasBfloat16DotProducts(HWY_TARGET)))
      return visit(PairedStep{});
  }
  visit(SingleStep{});
}

// Turns a panel of floats into words, in place. Pairs are rounded to the nearest bfloat16.
template <typename Step>
HWY_INLINE void PanelToWords(float* panel, int64_t stride, int64_t steps, int width) {
  if constexpr (kIsPaired<Step>) {
    const hn::ScalableTag<float> d;
    const auto rounded = [&](int64_t step, int lane) HWY_ATTR {
      const VectorOf<float> x =
          step < steps ? hn::Load(d, panel + step * stride + lane) : hn::Zero(d);
      const auto half =
          hn::IfThenElseZero(hn::RebindMask(kPairs, hn::Eq(x, x)), hn::Set(kPairs, 0x8000));
      return hn::Add(hn::BitCast(kPairs, x), half);
    };
    for (int64_t step = 0; step < steps; step += 2) {
      for (int lane = 0; lane < width; lane += kLanesOf<float>) {
        const auto high = hn::And(rounded(step + 1, lane), hn::Set(kPairs, 0xFFFF0000U));
        const auto pairs = hn::Or(high, hn::ShiftRight<16>(rounded(step, lane)));
        hn::Store(hn::BitCast(d, pairs), d, panel + step / 2 * stride + lane);
      }
    }
  }
}

// Copies `count` lines as words, where the steps run along each line.
template <typename Step>
HWY_INLINE void WordsAlong(const FloatLines& lines, int64_t count, int64_t steps, float* out,
                           int64_t out_stride) {
  if constexpr (kIsPaired<Step>) {
    for (int64_t line = 0; line < count; ++line, out += out_stride) {
      out[(steps - 1) / 2] = 0;
      std::memcpy(out, lines.From(line).values, steps * sizeof(Bfloat16));
    }
  } else {
    WidenLines(lines, count, steps, out, out_stride);
  }
}

// Copies `width` columns as words, where each line is a step.
template <typename Step>
HWY_INLINE void WordsAcross(const FloatLines& lines, int64_t steps, int64_t width, float* out,
                            int64_t out_stride) {
  if constexpr (kIsPaired<Step>) {
    const hn::ScalableTag<float> d;
    const hn::Rebind<uint16_t, decltype(d)> halves;
    for (int64_t step = 0; step < steps; step += 2, out += out_stride) {
      const std::byte* low = lines.From(step).values;
      const std::byte* high = step + 1 < steps ? lines.From(step + 1).values : nullptr;
      int64_t k = 0;
      const auto load = [&](const std::byte* line) HWY_ATTR {
        return hn::PromoteTo(kPairs,
                             hn::LoadU(halves, reinterpret_cast<const uint16_t*>(line) + k));
      };
      for (; high != nullptr && k + kLanesOf<float> <= width; k += kLanesOf<float>)
        hn::StoreU(hn::BitCast(d, hn::Or(load(low), hn::ShiftLeft<16>(load(high)))), d, out + k);
      for (; k < width; ++k) {
        const uint32_t later = high != nullptr ? LoadUnaligned<uint16_t>(high + 2 * k) : 0;
        out[k] = BitCast<float>(LoadUnaligned<uint16_t>(low + 2 * k) | later << 16);
      }
    }
  } else {
    WidenLines(lines, steps, width, out, out_stride);
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
