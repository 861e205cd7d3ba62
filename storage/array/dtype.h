#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <type_traits>

#include "mxpool/dtype.h"
#include "storage/array/half.h"
#include "storage/base/api.h"

namespace mxpool {

constexpr int kNumDTypes = 8;

// A bool as memory holds it. Borrowed memory may hold any byte, which a C++ bool may not.
struct Bool {
  uint8_t byte;
};

// Calls `visit` with a zero of the dtype's C++ type:
//   VisitDType(dtype, [&](auto zero) { using T = decltype(zero); ... });
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Visit>
MXPOOL_HOST_DEVICE auto VisitDType(DType dtype, const Visit& visit) {
  // NOLINTBEGIN(bugprone-branch-clone): the types differ
  switch (dtype) {
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kFloat16: return visit(Half{});
    case DType::kUint8: return visit(uint8_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kBool: break;
  }
  // NOLINTEND(bugprone-branch-clone)
  return visit(Bool{});
}

// The value in a type that C++ can compute with.
template <typename T>
MXPOOL_HOST_DEVICE auto Widen(T value) {
  if constexpr (std::is_same_v<T, Half>) {
    return value.ToFloat();
  } else if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<uint8_t>(value.byte != 0);
  } else {
    return value;
  }
}

inline size_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto zero) { return sizeof(zero); });
}

inline bool IsFloat(DType dtype) { return dtype <= DType::kFloat16; }

// Arithmetic has kernels for three dtypes. The others are widened on the way in.
inline DType ComputeType(DType dtype) {
  if (dtype == DType::kFloat64) return dtype;
  return IsFloat(dtype) ? DType::kFloat32 : DType::kInt64;
}

template <typename Visit>
auto VisitComputeType(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  return dtype == DType::kFloat64 ? visit(double{}) : visit(int64_t{});
}

inline const char* NameOf(DType dtype) {
  constexpr const char* kNames[kNumDTypes] = {"float32", "float64", "float16", "uint8",
                                              "int32",   "int8",    "int64",   "bool"};
  return kNames[static_cast<int>(dtype)];
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << NameOf(dtype); }

}  // namespace mxpool
