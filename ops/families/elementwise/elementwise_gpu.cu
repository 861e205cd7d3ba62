#include "ops/families/elementwise/arange_kernel.h"
#include "ops/families/elementwise/cast_kernel.h"
#include "ops/families/elementwise/convert.h"
#include "ops/families/elementwise/map_kernel.h"
#include "ops/families/elementwise/strided_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {
namespace {

constexpr int kPackSize = 4;

template <typename T>
struct alignas(sizeof(T) < 4 ? sizeof(T) * kPackSize : 16) Pack {
  T values[kPackSize];
};

// nvcc would split a plain assignment into a store for each value.
template <typename T>
__device__ __forceinline__ void Store(const Pack<T>& pack, T* out) {
  using Narrow = std::conditional_t<sizeof(pack) == 4, unsigned, unsigned long long>;
  using Word = std::conditional_t<sizeof(pack) < 16, Narrow, uint4>;
  Word words[sizeof(pack) / sizeof(Word)];
  memcpy(words, &pack, sizeof(pack));
  auto* target = reinterpret_cast<Word*>(out);
  for (const Word& word : words) __stwb(target++, word);
}

// The dtypes are the same for every thread, so one kernel serves all pairs at no cost.
struct CastPacks {
  CastTask task;

  __device__ __forceinline__ void operator()(int64_t pack) const {
    VisitDType(task.from, [&](auto from) {
      VisitDType(task.to, [&](auto to) { CastPack<decltype(from), decltype(to)>(pack); });
    });
  }

  template <typename From, typename To>
  __device__ __forceinline__ void CastPack(int64_t pack) const {
    const From* in = reinterpret_cast<const From*>(task.in) + pack * kPackSize;
    To* out = reinterpret_cast<To*>(task.out) + pack * kPackSize;
    const int64_t left = task.count - pack * kPackSize;
    if (left >= kPackSize && AddressOf(in) % alignof(Pack<From>) == 0 &&
        AddressOf(out) % alignof(Pack<To>) == 0) {
      const Pack<From> source = *reinterpret_cast<const Pack<From>*>(in);
      Pack<To> result;
#pragma unroll
      for (int i = 0; i < kPackSize; ++i) result.values[i] = Convert<To>(source.values[i]);
      Store(result, out);
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kPackSize && i < left; ++i) out[i] = Convert<To>(in[i]);
  }
};

// All of a thread's loads are in flight before its first result.
template <typename T>
struct MapElement {
  static constexpr int kItems = 16 / sizeof(T);

  MapTask task;

  __device__ __forceinline__ void operator()(int64_t first, int64_t count) const {
    const T scalar = task.scalar.As<T>();
    T a[kItems];
    T b[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const int64_t i = first + item * kBlockThreads;
      a[item] = task.a != nullptr && i < count ? reinterpret_cast<const T*>(task.a)[i] : scalar;
      b[item] = task.b != nullptr && i < count ? reinterpret_cast<const T*>(task.b)[i] : scalar;
    }
    // Rotating the values keeps them in registers, with one copy of the functions' code.
#pragma unroll 1
    for (int64_t i = first; i < count && i < first + kItems * kBlockThreads; i += kBlockThreads) {
      reinterpret_cast<T*>(task.out)[i] = Apply(task.function, a[0], b[0]);
#pragma unroll
      for (int item = 1; item < kItems; ++item) {
        a[item - 1] = a[item];
        b[item - 1] = b[item];
      }
    }
  }
};

}  // namespace

void CastOnGpu(Stream& stream, const CastTask& task) {
  ForEachOnGpu(stream, CeilDiv<int64_t>(task.count, kPackSize), CastPacks{task});
}

void MapOnGpu(Stream& stream, const MapTask& task) {
  VisitComputeType(task.dtype, [&](auto zero) {
    ForEachOnGpu(stream, task.count, MapElement<decltype(zero)>{task});
  });
}

template void ForEachOnGpu(Stream&, int64_t, const WriteArange&);
template void ForEachOnGpu(Stream&, int64_t, const WriteIndices&);
template void ForEachOnGpu(Stream&, int64_t, const ReadStrided&);

}  // namespace mxpool
