#pragma once

#include <cstddef>
#include <cstdint>

#include "storage/base/api.h"

namespace mxpool {

constexpr size_t kKiB = size_t{1} << 10;
constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGiB = size_t{1} << 30;

template <typename T>
MXPOOL_HOST_DEVICE constexpr T CeilDiv(T value, T divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <typename T>
MXPOOL_HOST_DEVICE constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

template <typename T>
MXPOOL_HOST_DEVICE constexpr T RoundDown(T value, T multiple) {
  return value / multiple * multiple;
}

struct Division {
  int64_t quotient;
  int64_t remainder;
};

// Both operands must be non-negative. Uses 32-bit division where it can, which is several times
// faster on a GPU.
MXPOOL_HOST_DEVICE Division Divide(int64_t value, int64_t divisor) {
  const int64_t quotient = ((value | divisor) >> 32) == 0
                               ? static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor)
                               : value / divisor;
  return {quotient, value - quotient * divisor};
}

// The bits that it takes to write `value`: 0 for 0.
inline int BitWidth(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

// Adds sizes and caps the sum at 2^62, so that sums stay far from wrapping around.
constexpr size_t SaturatingAdd(size_t a, size_t b) {
  constexpr size_t kTooMuch = size_t{1} << 62;
  return a >= kTooMuch || b >= kTooMuch - a ? kTooMuch : a + b;
}

constexpr size_t SaturatingSub(size_t a, size_t b) { return a > b ? a - b : 0; }

MXPOOL_HOST_DEVICE uintptr_t AddressOf(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

inline void* PointerTo(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The first place in [begin, end) whose value is not below `wanted`.
template <typename T, typename Index>
MXPOOL_HOST_DEVICE Index LowerBound(const T* sorted, Index begin, Index end, const T& wanted) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (sorted[middle] < wanted) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// For any number type, on any device.
template <typename T>
MXPOOL_HOST_DEVICE bool IsNan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

}  // namespace mxpool
