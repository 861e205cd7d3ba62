// The emulator's stand-in for kernel launches and device built-ins. Part of cuda_runtime.h.
#pragma once

#include <functional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static  // one block runs at a time

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct cudaFuncAttributes {
  int ptxVersion;
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
  size_t dynamicSmemBytes = 0;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace cuda_emulator {

cudaError_t LoadKernel(const void* kernel, cudaFuncAttributes& attributes);
cudaError_t AllowSharedBytes(const void* kernel, int bytes);
cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::vector<std::string_view>& arguments, std::function<void()> thread);
// Returns how many threads voted true.
int BlockBarrier(bool vote, int line);
// Waits for the lanes in `mask`. Then `exchange`, if any, runs once, on all 32 lanes' `own`.
using Exchange = void (*)(void* const* lanes, unsigned mask);
void WarpBarrier(unsigned mask, void* own, Exchange exchange, int line);
void ExchangeVotes(void* const* lanes, unsigned mask);
unsigned Shuffle(unsigned mask, unsigned value, unsigned source_lane, int line);

inline unsigned Lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

// An argument's bytes, with nothing stale in its padding.
template <typename T>
std::string_view BytesOf([[maybe_unused]] T& argument) {
#if __has_builtin(__builtin_clear_padding)
  if constexpr (std::is_scalar_v<T> || std::is_aggregate_v<T>) {
    __builtin_clear_padding(&argument);
    return {reinterpret_cast<const char*>(&argument), sizeof(T)};
  }
#endif
  return {};
}

}  // namespace cuda_emulator

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  return cuda_emulator::LoadKernel(reinterpret_cast<const void*>(kernel), *attributes);
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute /*attribute*/, int value) {
  return cuda_emulator::AllowSharedBytes(reinterpret_cast<const void*>(kernel), value);
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... given) {
  std::tuple<Parameters...> arguments(given...);
  const auto bytes = std::apply(
      [](auto&... each) { return std::vector<std::string_view>{cuda_emulator::BytesOf(each)...}; },
      arguments);
  return cuda_emulator::Launch(*config, reinterpret_cast<const void*>(kernel), bytes,
                               [kernel, arguments] { std::apply(kernel, arguments); });
}

inline void __syncthreads(int line = __builtin_LINE()) { cuda_emulator::BlockBarrier(false, line); }

inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return cuda_emulator::BlockBarrier(vote != 0, line);
}

inline void __syncwarp(unsigned mask = ~0U, int line = __builtin_LINE()) {
  cuda_emulator::WarpBarrier(mask, nullptr, nullptr, line);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned lane_mask, int line = __builtin_LINE()) {
  return __builtin_bit_cast(T, cuda_emulator::Shuffle(mask, __builtin_bit_cast(unsigned, value),
                                                      cuda_emulator::Lane() ^ lane_mask, line));
}

template <typename T>
T __shfl_sync(unsigned mask, T value, unsigned source_lane, int line = __builtin_LINE()) {
  return __builtin_bit_cast(
      T, cuda_emulator::Shuffle(mask, __builtin_bit_cast(unsigned, value), source_lane, line));
}

inline int __any_sync(unsigned mask, int vote, int line = __builtin_LINE()) {
  cuda_emulator::WarpBarrier(mask, &vote, cuda_emulator::ExchangeVotes, line);
  return vote;
}

inline int __ffs(int value) { return __builtin_ffs(value); }

// As one access, which the host's compiler must not split.
__forceinline__ uint4 __ldg(const uint4* address) {
  using Words = unsigned __attribute__((vector_size(16)));
  const Words words = *reinterpret_cast<const volatile Words*>(address);
  return __builtin_bit_cast(uint4, words);
}

template <typename T>
void __stwb(T* address, T value) {
  *address = value;
}

// Threads take turns only at barriers and shuffles. The built-ins tell the hooks of an atomic.
template <typename T>
T atomicAdd(T* address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <typename T>
T atomicMax(T* address, T value) {
  const T old = __atomic_load_n(address, __ATOMIC_RELAXED);
  __atomic_store_n(address, old < value ? value : old, __ATOMIC_RELAXED);
  return old;
}

inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) >> (shift % 32));
}
