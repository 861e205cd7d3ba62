// What the CPU can do at best, as C functions for the Python benchmarks to time beside their work.
#include <cstdint>

#include "storage/device/host/threads.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/limits.cc"
#include <hwy/foreach_target.h>
#include "ops/families/topk/byte_products-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Enough independent chains to fill the pipes, all in registers.
float MultiplyAdd(int64_t count, float seed) {
  constexpr int kChains = 12;
  const hn::ScalableTag<float> d;
  const auto factor = hn::Set(d, seed);
  hn::Vec<decltype(d)> chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Iota(d, seed * static_cast<float>(i));
  for (int64_t left = count; left > 0; left -= kChains * static_cast<int64_t>(hn::Lanes(d))) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
  for (int i = 1; i < kChains; ++i) chains[0] = hn::Add(chains[0], chains[i]);
  return hn::GetLane(hn::SumOfLanes(d, chains[0]));
}

// The chains are arguments, since g++ would keep an array of them in memory.
template <bool kWide, typename... Chains>
HWY_INLINE float MultiplyBytesIn(int64_t count, Words factor, Chains... chains) {
  if constexpr (sizeof...(chains) < 12) {
    return MultiplyBytesIn<kWide>(count, factor, chains..., hn::Iota(kWords, sizeof...(chains)));
  } else {
    for (int64_t left = count; left > 0; left -= sizeof...(chains) * sizeof(Words))
      ((chains = AddByteProducts<kWide>(factor, factor, chains)), ...);
    return static_cast<float>((hn::GetLane(chains) ^ ...));
  }
}

// With the instructions that the 8-bit screen uses on this processor.
float MultiplyBytes(int64_t count, float seed) {
  const ByteLayout layout = LayoutOfBytes();
  if (layout.panel_width == 0) return MultiplyAdd(count, seed);
  const Words factor = hn::Set(kWords, static_cast<int32_t>(8 * seed));
  return layout.has_wide_sums ? MultiplyBytesIn<true>(count, factor)
                              : MultiplyBytesIn<false>(count, factor);
}

// In four streams, which reads faster than one.
float ReadAll(const float* values, int64_t count) {
  constexpr int kStreams = 4;
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t length = count / kStreams / lanes * lanes;
  auto all = hn::Zero(d);
  for (int64_t i = 0; i < length; i += lanes) {
    for (int stream = 0; stream < kStreams; ++stream)
      all = hn::Or(all, hn::LoadU(d, values + stream * length + i));
  }
  return hn::GetLane(hn::SumOfLanes(d, all));
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(MultiplyAdd);
HWY_EXPORT(MultiplyBytes);
HWY_EXPORT(ReadAll);

namespace {
constexpr int64_t kGrain = 1 << 20;
thread_local volatile float kept = 0.5F;
}  // namespace

extern "C" MXPOOL_API void mxpool_multiply_add(int64_t count) {
  ParallelFor(count, kGrain, [](int64_t begin, int64_t end) {
    kept = 0.5F;
    kept = HWY_DYNAMIC_DISPATCH(MultiplyAdd)(end - begin, kept);
  });
}

extern "C" MXPOOL_API void mxpool_multiply_bytes(int64_t count) {
  ParallelFor(count, kGrain, [](int64_t begin, int64_t end) {
    kept = 0.5F;
    kept = HWY_DYNAMIC_DISPATCH(MultiplyBytes)(end - begin, kept);
  });
}

extern "C" MXPOOL_API void mxpool_read(const float* values, int64_t count) {
  ParallelFor(count / 16, kGrain / 16, [&](int64_t begin, int64_t end) {
    kept = HWY_DYNAMIC_DISPATCH(ReadAll)(values + begin * 16, (end - begin) * 16);
  });
}

}  // namespace mxpool
#endif
