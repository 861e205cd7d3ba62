// Rows of floats as memory holds them, for CPU kernels that widen them as they read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "storage/array/dtype.h"

namespace mxpool {

enum class FloatFormat { kFloat32, kFloat16, kBfloat16, kFloat64 };

// The format in which kernels can read a dtype's lines, if there is one.
inline std::optional<FloatFormat> LineFormatOf(DType dtype) {
  if (dtype == DType::kFloat32) return FloatFormat::kFloat32;
  if (dtype == DType::kFloat16) return FloatFormat::kFloat16;
  return dtype == DType::kBfloat16 ? std::optional(FloatFormat::kBfloat16) : std::nullopt;
}

inline DType DTypeOf(FloatFormat format) {
  constexpr DType kDTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBfloat16, DType::kFloat64};
  return kDTypes[static_cast<int>(format)];
}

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
  return LoadUnaligned<Bfloat16>(place).ToFloat();
}

// The values of a line are next to each other, at any alignment, and never float64.
struct FloatLines {
  const std::byte* values;
  FloatFormat format;
  int64_t stride;  // in elements

  MXPOOL_HOST_DEVICE FloatLines From(int64_t line, int64_t k = 0) const {
    return {values + (line * stride + k) * SizeOf(format), format, stride};
  }
};

}  // namespace mxpool
