#include <algorithm>
#include <cstring>

#include "ops/engine/region/copy_plan.h"
#include "storage/base/arithmetic.h"
#include "storage/device/host/threads.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/engine/region/copy_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLine = 64;
// Runs of up to this many bytes are prefetched whole. The hardware prefetcher handles longer runs.
constexpr int64_t kShortRun = 1024;
constexpr int64_t kLinesInFlight = 48;

template <int64_t kBytes, bool kStreams>
HWY_INLINE void Move(const std::byte* from, std::byte* to) {
  const hn::CappedTag<uint32_t, kBytes / 4> d;
  const auto* source = reinterpret_cast<const uint32_t*>(from);
  auto* target = reinterpret_cast<uint32_t*>(to);
  for (size_t lane = 0; lane < kBytes / 4; lane += hn::Lanes(d)) {
    if constexpr (kStreams) {
      hn::Stream(hn::LoadU(d, source + lane), d, target + lane);
    } else {
      hn::StoreU(hn::LoadU(d, source + lane), d, target + lane);
    }
  }
}

template <bool kStreams>
void MoveLong(const std::byte* from, std::byte* to, int64_t bytes) {
  const int64_t head = std::min<int64_t>(bytes, static_cast<int64_t>(-AddressOf(to) % kLine));
  std::memcpy(to, from, head);
  // Two halves side by side keep more reads in flight than one stream does.
  const int64_t half = RoundDown((bytes - head) / 2, kLine);
  for (int64_t at = head; at < head + half; at += kLine) {
    Move<kLine, kStreams>(from + at, to + at);
    Move<kLine, kStreams>(from + at + half, to + at + half);
  }
  const int64_t done = head + 2 * half;
  std::memcpy(to + done, from + done, bytes - done);
}

// Each of these copies one run. `kSize` is 0 where only the plan knows it.
template <int64_t kSize>
struct FixedRun {
  static HWY_INLINE void Copy(const std::byte* from, std::byte* to, int64_t bytes) {
    std::memcpy(to, from, kSize > 0 ? kSize : bytes);
  }
};

// Whole vectors to aligned addresses.
template <int64_t kVector, bool kStreams>
struct VectorRun {
  static HWY_INLINE void Copy(const std::byte* from, std::byte* to, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += kVector) Move<kVector, kStreams>(from + at, to + at);
  }
};

// For runs of at least 16 bytes. The last vector overlaps the one before it.
struct RaggedRun {
  static HWY_INLINE void Copy(const std::byte* from, std::byte* to, int64_t bytes) {
    for (int64_t at = 0; at < bytes - 16; at += 16) std::memcpy(to + at, from + at, 16);
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
  }
};

template <bool kStreams>
struct LongRun {
  static HWY_INLINE void Copy(const std::byte* from, std::byte* to, int64_t bytes) {
    MoveLong<kStreams>(from, to, bytes);
  }
};

// Gathers the runs [first, last) of the innermost walk, which starts at `base`.
template <typename Run>
void GatherAlong(const CopyPlan::Walk walk, const std::byte* base, int64_t first, int64_t last,
                 std::byte* packed, int64_t bytes) {
  if (walk.list == nullptr) {
    for (int64_t i = first; i < last; ++i, packed += bytes) {
      Run::Copy(base + i * walk.stride, packed, bytes);
    }
    return;
  }
  const int64_t fetched = std::min(bytes, kShortRun);
  const int64_t ahead = std::max<int64_t>(kLinesInFlight / CeilDiv(fetched, kLine), 2);
  for (int64_t i = first; i < last; ++i, packed += bytes) {
    const int64_t coming = walk.list[std::min(i + ahead, last - 1)];
    const std::byte* run = base + std::max<int64_t>(coming, 0) * walk.stride;
    for (int64_t at = 0; at < fetched; at += kLine) hwy::Prefetch(run + at);
    hwy::Prefetch(run + fetched - 1);

    // Short absent rows are copied from zeros, which costs no mispredicted branch.
    alignas(kLine) static constexpr std::byte kZeros[kShortRun] = {};
    const int64_t index = walk.list[i];
    if (bytes > kShortRun && index < 0) {
      std::memset(packed, 0, bytes);
      continue;
    }
    const auto absent = static_cast<uintptr_t>(index >> 63);
    const uintptr_t stored = AddressOf(base) + index * walk.stride;
    const uintptr_t from = (stored & ~absent) | (AddressOf(kZeros) & absent);
    Run::Copy(static_cast<const std::byte*>(PointerTo(from)), packed, bytes);
  }
}

template <typename Run>
void ScatterAlong(const CopyPlan::Walk walk, std::byte* base, int64_t first, int64_t last,
                  const std::byte* packed, int64_t bytes) {
  for (int64_t i = first; i < last; ++i, packed += bytes) {
    const int64_t index = walk.list != nullptr ? walk.list[i] : i;
    if (index >= 0) Run::Copy(packed, base + index * walk.stride, bytes);
  }
}

template <typename Run, int64_t kSize = 0>
void CopyRunsWith(const CopyPlan& plan, int64_t begin, int64_t end) {
  const CopyPlan::Walk inner = plan.walks[plan.rank - 1];
  const int64_t bytes = kSize > 0 ? kSize : plan.run_bytes;
  auto [outer, first] = Divide(begin, inner.count);
  for (; begin < end; ++outer, first = 0) {
    const int64_t last = std::min(inner.count, first + end - begin);
    std::byte* base = plan.Locate(outer, plan.rank - 1);
    std::byte* packed = plan.packed + begin * bytes;
    if (plan.scatters) {
      if (base != nullptr) ScatterAlong<Run>(inner, base, first, last, packed, bytes);
    } else if (base == nullptr) {
      std::memset(packed, 0, (last - first) * bytes);
    } else if (kSize > 0 && inner.stride == 0 && inner.list == nullptr) {
      std::byte value[kSize > 0 ? kSize : 1];  // a fill, in a form that vectorises
      std::memcpy(value, base, kSize);
      for (int64_t i = 0; i < last - first; ++i) std::memcpy(packed + i * kSize, value, kSize);
    } else {
      GatherAlong<Run>(inner, base, first, last, packed, bytes);
    }
    begin += last - first;
  }
}

template <bool kStreams>
void CopyRunsOf(const CopyPlan& plan, int64_t begin, int64_t end) {
  const int64_t bytes = plan.run_bytes;
  const uintptr_t alignment = kStreams ? bytes | AddressOf(plan.packed) : bytes;
  if (bytes > kShortRun) return CopyRunsWith<LongRun<kStreams>>(plan, begin, end);
  if (alignment % kLine == 0) return CopyRunsWith<VectorRun<kLine, kStreams>>(plan, begin, end);
  if (alignment % 16 == 0) return CopyRunsWith<VectorRun<16, kStreams>>(plan, begin, end);
  CopyRunsWith<RaggedRun>(plan, begin, end);
}

// Four by four, from rows that are `stride` apart to rows that are `length` apart.
HWY_INLINE void TransposeSquare(const uint32_t* from, int64_t stride, uint32_t* to,
                                int64_t length) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 16; ++i) to[i / 4 * length + i % 4] = from[i % 4 * stride + i / 4];
#else
  const hn::FixedTag<uint32_t, 4> d;
  const auto row = [&](int i) HWY_ATTR { return hn::LoadU(d, from + i * stride); };
  const auto low02 = hn::InterleaveLower(d, row(0), row(2));
  const auto low13 = hn::InterleaveLower(d, row(1), row(3));
  const auto high02 = hn::InterleaveUpper(d, row(0), row(2));
  const auto high13 = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + length);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * length);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * length);
#endif
}

}  // namespace

// Strips of kTransposedSide rows of the result, so that each line of the source is read once.
void TransposeStrips(const CopyPlan& plan, int64_t begin, int64_t end) {
  const int64_t rows = plan.walks[plan.rank - 2].count;
  const int64_t length = plan.walks[plan.rank - 1].count;
  const int64_t stride = plan.walks[plan.rank - 1].stride / 4;
  for (int64_t strip = begin; strip < end; ++strip) {
    const auto [matrix, part] = Divide(strip, CeilDiv(rows, kTransposedSide));
    const int64_t first = part * kTransposedSide;
    const int64_t height = std::min(kTransposedSide, rows - first);
    const auto* from =
        reinterpret_cast<const uint32_t*>(plan.Locate(matrix, plan.rank - 2)) + first;
    auto* to = reinterpret_cast<uint32_t*>(plan.packed) + (matrix * rows + first) * length;
    // A line of each row at a time, since rows may well fall in the same set of the cache.
    alignas(kLine) uint32_t block[kTransposedSide * kTransposedSide];
    int64_t column = 0;
    for (; height == kTransposedSide && column + kTransposedSide <= length;
         column += kTransposedSide) {
      for (int64_t i = 0; i < kTransposedSide; i += 4) {
        for (int64_t row = 0; row < kTransposedSide; row += 4)
          TransposeSquare(from + (column + i) * stride + row, stride,
                          block + row * kTransposedSide + i, kTransposedSide);
      }
      for (int64_t row = 0; row < kTransposedSide; ++row)
        std::memcpy(to + row * length + column, block + row * kTransposedSide, kLine);
    }
    for (; column < length; ++column) {
      for (int64_t row = 0; row < height; ++row)
        to[row * length + column] = from[column * stride + row];
    }
  }
}

void CopyRuns(const CopyPlan& plan, int64_t begin, int64_t end, bool streams) {
  switch (plan.run_bytes) {
    case 1: return CopyRunsWith<FixedRun<1>, 1>(plan, begin, end);
    case 2: return CopyRunsWith<FixedRun<2>, 2>(plan, begin, end);
    case 4: return CopyRunsWith<FixedRun<4>, 4>(plan, begin, end);
    case 8: return CopyRunsWith<FixedRun<8>, 8>(plan, begin, end);
    default: break;
  }
  if (plan.run_bytes < 16) return CopyRunsWith<FixedRun<0>>(plan, begin, end);
  if (!streams) return CopyRunsOf<false>(plan, begin, end);
  CopyRunsOf<true>(plan, begin, end);
  hwy::FlushStream();
}

// For runs so long that several threads share each. [begin, end) counts packed bytes.
void CopyBytes(const CopyPlan& plan, int64_t begin, int64_t end, bool streams) {
  auto [run, at] = Divide(begin, plan.run_bytes);
  for (; begin < end; ++run, at = 0) {
    const int64_t bytes = std::min(plan.run_bytes - at, end - begin);
    std::byte* located = plan.Locate(run, plan.rank);
    std::byte* packed = plan.packed + begin;
    if (located == nullptr) {
      if (!plan.scatters) std::memset(packed, 0, bytes);
    } else if (plan.scatters) {
      MoveLong<false>(packed, located + at, bytes);
    } else {
      (streams ? MoveLong<true> : MoveLong<false>)(located + at, packed, bytes);
    }
    begin += bytes;
  }
  hwy::FlushStream();
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(CopyRuns);
HWY_EXPORT(CopyBytes);
HWY_EXPORT(TransposeStrips);

namespace {

// Whether it gathers aligned 4-byte values with the last two axes swapped.
bool Transposes(const CopyPlan& plan) {
  const auto is_plain = [](const CopyPlan::Walk& walk) {
    return walk.list == nullptr && walk.stride % 4 == 0;
  };
  return !plan.scatters && plan.run_bytes == 4 && plan.rank >= 2 &&
         (AddressOf(plan.array) | AddressOf(plan.packed)) % 4 == 0 &&
         std::all_of(plan.walks, plan.walks + plan.rank, is_plain) &&
         plan.walks[plan.rank - 2].stride == 4 &&
         plan.walks[plan.rank - 2].count >= kTransposedSide &&
         plan.walks[plan.rank - 1].count >= kTransposedSide &&
         plan.walks[plan.rank - 1].stride != 0;
}

}  // namespace

void CopyOnCpu(const CopyPlan& plan) {
  constexpr int64_t kGrainBytes = 64 << 10;
  // An output this large will leave the caches anyway, so it is not read into them first.
  constexpr int64_t kStreamingBytes = 16 << 20;

  if (Transposes(plan)) {
    const int64_t rows = plan.walks[plan.rank - 2].count;
    const int64_t length = plan.walks[plan.rank - 1].count;
    return ParallelFor(plan.runs / (rows * length) * CeilDiv(rows, kTransposedSide),
                       kGrainBytes / (kTransposedSide * length * 4) + 1,
                       [&](int64_t begin, int64_t end) {
                         HWY_DYNAMIC_DISPATCH(TransposeStrips)(plan, begin, end);
                       });
  }
  const int64_t total = plan.runs * plan.run_bytes;
  const bool streams = total >= kStreamingBytes && !plan.scatters;
  const bool shares_runs = plan.run_bytes > kGrainBytes;
  const auto copy = shares_runs ? HWY_DYNAMIC_DISPATCH(CopyBytes) : HWY_DYNAMIC_DISPATCH(CopyRuns);
  ParallelFor(shares_runs ? total : plan.runs,
              shares_runs ? kGrainBytes : kGrainBytes / std::max<int64_t>(plan.run_bytes, 8),
              [&](int64_t begin, int64_t end) { copy(plan, begin, end, streams); });
}

}  // namespace mxpool
#endif
