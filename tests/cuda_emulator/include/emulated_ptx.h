// The emulator's stand-ins for storage/device/cuda/ptx.cuh, as loose as PTX allows.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace cuda_emulator {

// The target holds poison until this thread has waited for the copy.
void StartCopy(void* shared, const void* value, size_t bytes);
void FinishGroups(int pending);
uint4 LoadSquares(const void* shared_row, bool transposed, int line);

}  // namespace cuda_emulator

namespace mxpool {

std::byte* DynamicShared();

template <typename T>
__forceinline__ void CopyAsync(bool when, T* shared, const T* global) {
  if (!when) return;
  const T value = *global;
  cuda_emulator::StartCopy(shared, &value, sizeof(T));
}

void AwaitCopies();
void CommitCopies();
template <int kPending>
void AwaitGroups() {
  cuda_emulator::FinishGroups(kPending);
}

template <bool kTransposed>
uint4 LoadSquares(const void* shared_row, int line = __builtin_LINE()) {
  return cuda_emulator::LoadSquares(shared_row, kTransposed, line);
}

float FastExp2(float x);
bool HasBfloat16();
unsigned PackBfloat16(float low, float high);
void MultiplyTiles(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1,
                   int line = __builtin_LINE());
unsigned PackHalves(float low, float high);
void MultiplyHalfTiles(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1,
                       int line = __builtin_LINE());

}  // namespace mxpool
