// The PTX instructions that CUDA C++ has no portable name for.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#ifndef __CUDACC__
#include <emulated_ptx.h>
#else

namespace mxpool {

// The dynamic shared memory that was requested from LaunchBlocks, aligned to 16 bytes.
__device__ __forceinline__ std::byte* DynamicShared() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<std::byte*>(dynamic_shared);
}

// If `when` is true, copies from global to shared memory without passing through registers. T has
// 4, 8 or 16 bytes. The value has arrived after this thread's next AwaitCopies. The condition is a
// parameter because under an `if` each copy would recompute its addresses.
template <typename T>
__device__ __forceinline__ void CopyAsync(bool when, T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const size_t from = __cvta_generic_to_global(global);
  if constexpr (sizeof(T) == 16) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}"
        :
        : "r"(to), "l"(from), "r"(int{when})
        : "memory");
  } else {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], %3;}"
        :
        : "r"(to), "l"(from), "r"(int{when}), "n"(sizeof(T))
        : "memory");
  }
#else
  if (when) *shared = *global;
#endif
}

__device__ __forceinline__ void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Ends a group of this thread's copies, which may be empty.
__device__ __forceinline__ void CommitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest kPending.
template <int kPending>
__device__ __forceinline__ void AwaitGroups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// A warp loads four squares of 8 by 8 values of 16 bits. Lane 8s + r names row r of square s, and
// lane 4r + t gets values 2t and 2t + 1 of each square's row r or, with kTransposed, column r.
template <bool kTransposed>
__device__ __forceinline__ uint4 LoadSquares(const void* shared_row) {
  const auto from = static_cast<unsigned>(__cvta_generic_to_shared(shared_row));
  uint4 own;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(own.x), "=r"(own.y), "=r"(own.z), "=r"(own.w)
                 : "r"(from)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(own.x), "=r"(own.y), "=r"(own.z), "=r"(own.w)
                 : "r"(from)
                 : "memory");
  }
  return own;
}

// 2 to the power x, within 2 ulp. Subnormal results become 0.
__device__ __forceinline__ float FastExp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// Whether PackBfloat16 and MultiplyTiles work, which they do from sm_80 on.
__device__ __forceinline__ constexpr bool HasBfloat16() {
#if __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

// Two floats rounded to the nearest bfloat16.
__device__ __forceinline__ unsigned PackBfloat16([[maybe_unused]] float low,
                                                 [[maybe_unused]] float high) {
  unsigned pair = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

// A warp adds (16, 16) times (16, 8) bfloat16 values to (16, 8) floats, on the tensor cores. The
// operands are fragments as PTX lays them out for mma.m16n8k16.
__device__ __forceinline__ void MultiplyTiles([[maybe_unused]] float (&sums)[4],
                                              [[maybe_unused]] const uint4& a,
                                              [[maybe_unused]] unsigned b0,
                                              [[maybe_unused]] unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#endif
}

// PackBfloat16 and MultiplyTiles for float16, on any GPU.
__device__ __forceinline__ unsigned PackHalves(float low, float high) {
  unsigned pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(pair)
      : "f"(low), "f"(high));
#endif
  return pair;
}

__device__ __forceinline__ void MultiplyHalfTiles(float (&sums)[4], const uint4& a, unsigned b0,
                                                  unsigned b1) {
  asm volatile(
#if __CUDA_ARCH__ >= 800
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
#else
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, "
      "{%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, "
      "{%0, %1, %2, %3};"
#endif
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

}  // namespace mxpool
#endif
