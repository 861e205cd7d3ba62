// Rows of floats as memory holds them, for CPU kernels that widen them as they read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "storage/array/half.h"

namespace mxpool {

enum class FloatFormat { kFloat32, kFloat16, kBfloat16, kFloat64 };

MXPOOL_HOST_DEVICE int64_t SizeOf(FloatFormat format) {
  return format == FloatFormat::kFloat32 ? 4 : format == FloatFormat::kFloat64 ? 8 : 2;
}

template <typename T>
MXPOOL_HOST_DEVICE T LoadUnaligned(const std::byte* place) {
  T value;
  memcpy(&value, place, sizeof(T));
  return value;
}

MXPOOL_HOST_DEVICE double LoadFloat(FloatFormat format, const std::byte* place) {
  switch (format) {
    case FloatFormat::kFloat32: return LoadUnaligned<float>(place);
    case FloatFormat::kFloat16: return LoadUnaligned<Half>(place).ToFloat();
    case FloatFormat::kFloat64: return LoadUnaligned<double>(place);
    case FloatFormat::kBfloat16: break;
  }
  return BitCast<float>(uint32_t{LoadUnaligned<uint16_t>(place)} << 16);
}

// The values of a line are next to each other, at any alignment, and never float64.
struct FloatLines {
  const std::byte* values;
  FloatFormat format;
  int64_t stride;  // in elements
};

}  // namespace mxpool
