// Neighbouring threads move neighbouring words, however long the runs are, so one scheme serves
// rows of 16 elements and of millions.
#include "ops/engine/region/copy_plan.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {
namespace {

// For runs whose ends, on both sides, are all aligned to Word.
template <typename Word>
struct CopyWords {
  static constexpr int kItems = 4;

  CopyPlan plan;
  int64_t words_per_run;

  __device__ __forceinline__ void operator()(int64_t first, int64_t count) const {
    Word words[kItems];
    Word* targets[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const int64_t i = first + int64_t{item} * kBlockThreads;
      words[item] = {};
      targets[item] = nullptr;
      if (i >= count) continue;
      const auto [run, word] = Divide(i, words_per_run);
      Word* located = reinterpret_cast<Word*>(plan.Locate(run, plan.rank));
      Word* packed = reinterpret_cast<Word*>(plan.packed) + i;
      if (located != nullptr) {
        words[item] = *(plan.scatters ? packed : located + word);
        targets[item] = plan.scatters ? located + word : packed;
      } else if (!plan.scatters) {
        targets[item] = packed;
      }
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (targets[item] != nullptr) *targets[item] = words[item];
    }
  }
};

// Bytes [shift, shift + 16) of `low` followed by `high`.
__device__ __forceinline__ uint4 Realign(uint4 low, uint4 high, unsigned shift) {
  if ((shift & 8) != 0) {
    low = make_uint4(low.z, low.w, high.x, high.y);
    high = make_uint4(high.z, high.w, 0, 0);
  }
  if ((shift & 4) != 0) {
    low = make_uint4(low.y, low.z, low.w, high.x);
    high.x = high.y;
  }
  const unsigned bits = shift % 4 * 8;
  return make_uint4(__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
                    __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits));
}

// For long runs that are misaligned against each other, as rows of 2,997,129 floats are. A thread
// stores one aligned vector, built from the two aligned vectors that hold its bytes. Only the ends
// of a run go byte by byte, so nothing outside it is touched.
struct CopyMisaligned {
  static constexpr int kItems = 4;

  CopyPlan plan;
  int64_t vectors_per_run;

  __device__ __forceinline__ void operator()(int64_t first, int64_t count) const {
    uint4 low[kItems];
    uint4 high[kItems];
    unsigned shifts[kItems];
    uint4* targets[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const int64_t i = first + int64_t{item} * kBlockThreads;
      low[item] = high[item] = {};
      shifts[item] = 0;
      targets[item] = nullptr;
      if (i >= count) continue;
      const auto [run, vector] = Divide(i, vectors_per_run);
      std::byte* located = plan.Locate(run, plan.rank);
      std::byte* packed = plan.packed + run * plan.run_bytes;
      const std::byte* from = plan.scatters ? packed : located;
      std::byte* to = plan.scatters ? located : packed;
      if (to == nullptr) continue;

      const int64_t at = vector * 16 - static_cast<int64_t>(AddressOf(to) % 16);
      const auto shift = static_cast<unsigned>((AddressOf(from) + at) % 16);
      if (at - shift < 0 || at - shift + 32 > plan.run_bytes) {
        CopyEnd(from, to, at);
        continue;
      }
      targets[item] = reinterpret_cast<uint4*>(to + at);
      if (from == nullptr) continue;
      const auto* source = reinterpret_cast<const uint4*>(from + at - shift);
      low[item] = source[0];
      high[item] = source[1];
      shifts[item] = shift;
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (targets[item] != nullptr) *targets[item] = Realign(low[item], high[item], shifts[item]);
    }
  }

  __device__ __forceinline__ void CopyEnd(const std::byte* from, std::byte* to, int64_t at) const {
#pragma unroll 1
    for (int64_t i = at < 0 ? 0 : at; i < at + 16 && i < plan.run_bytes; ++i) {
      to[i] = from != nullptr ? from[i] : std::byte{0};
    }
  }
};

template <typename Word>
void LaunchCopyWords(Stream& stream, const CopyPlan& plan) {
  const int64_t words_per_run = plan.run_bytes / static_cast<int64_t>(sizeof(Word));
  ForEachOnGpu(stream, plan.runs * words_per_run, CopyWords<Word>{plan, words_per_run});
}

}  // namespace

void CopyOnGpu(Stream& stream, const CopyPlan& plan) {
  // In shorter runs the ends would cost more than the vectors save.
  constexpr int64_t kLeastRealigned = 2048;

  uintptr_t alignment = AddressOf(plan.array) | AddressOf(plan.packed) | plan.run_bytes;
  for (int axis = 0; axis < plan.rank; ++axis) alignment |= plan.walks[axis].stride;

  if (alignment % 16 == 0) return LaunchCopyWords<uint4>(stream, plan);
  if (plan.run_bytes >= kLeastRealigned) {
    const int64_t vectors_per_run = plan.run_bytes / 16 + 2;
    return ForEachOnGpu(stream, plan.runs * vectors_per_run, CopyMisaligned{plan, vectors_per_run});
  }
  if (alignment % 8 == 0) return LaunchCopyWords<uint64_t>(stream, plan);
  if (alignment % 4 == 0) return LaunchCopyWords<uint32_t>(stream, plan);
  if (alignment % 2 == 0) return LaunchCopyWords<uint16_t>(stream, plan);
  LaunchCopyWords<uint8_t>(stream, plan);
}

}  // namespace mxpool
