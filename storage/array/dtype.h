#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <type_traits>

#include "mxpool/dtype.h"
#include "storage/array/narrow_floats.h"
#include "storage/base/api.h"

namespace mxpool {

// A bool as memory holds it. Borrowed memory may hold any byte, which a C++ bool may not.
struct Bool {
  uint8_t byte;
};

// The enumerators have the values of DLPack's type codes.
enum class DTypeKind { kSigned = 0, kUnsigned = 1, kFloat = 2, kBrainFloat = 4, kBool = 6 };

struct DTypeRow {
  DType dtype;
  const char* name;
  size_t size;
  DTypeKind kind;
  int64_t exact_up_to;
  const char* npy;
  const char* safetensors;
};

inline constexpr DTypeRow kDTypeTable[] = {
#define MXPOOL_ROW(id, number, name, type, kind, ...) \
  {DType::id, name, sizeof(type), DTypeKind::kind, __VA_ARGS__},
    MXPOOL_DTYPES(MXPOOL_ROW)
#undef MXPOOL_ROW
};

inline constexpr auto kDTypesByNumber = [] {
  std::array<DTypeRow, 16> rows{};
  for (const DTypeRow& row : kDTypeTable) rows.at(static_cast<size_t>(row.dtype)) = row;
  return rows;
}();

inline const DTypeRow& RowOf(DType dtype) { return kDTypesByNumber[static_cast<size_t>(dtype)]; }

// For a number from a file, which may be that of no dtype.
inline std::optional<DType> DTypeNumbered(int64_t number) {
  if (static_cast<size_t>(number) >= kDTypesByNumber.size() || kDTypesByNumber[number].size == 0)
    return std::nullopt;
  return static_cast<DType>(number);
}

// Calls `visit` with a zero of the dtype's C++ type:
//   VisitDType(dtype, [&](auto zero) { using T = decltype(zero); ... });
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Visit>
MXPOOL_HOST_DEVICE auto VisitDType(DType dtype, const Visit& visit) {
  switch (dtype) {
#define MXPOOL_CASE(id, number, name, type, ...) \
  case DType::id: return visit(type{});  // NOLINT(bugprone-macro-parentheses): it is a type
    MXPOOL_DTYPES(MXPOOL_CASE)           // NOLINT(bugprone-branch-clone): the types differ
#undef MXPOOL_CASE
  }
  __builtin_unreachable();
}

// A float that is stored in few bits, and computed with as float32. See narrow_floats.h.
template <typename T>
constexpr bool kIsNarrowFloat = std::is_class_v<T> && !std::is_same_v<T, Bool>;

// The value in a type that C++ can compute with.
template <typename T>
MXPOOL_HOST_DEVICE auto Widen(T value) {
  if constexpr (kIsNarrowFloat<T>) {
    return value.ToFloat();
  } else if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<uint8_t>(value.byte != 0);
  } else {
    return value;
  }
}

inline size_t SizeOf(DType dtype) { return RowOf(dtype).size; }
inline const char* NameOf(DType dtype) { return RowOf(dtype).name; }

inline bool IsFloat(DType dtype) {
  return RowOf(dtype).kind == DTypeKind::kFloat || RowOf(dtype).kind == DTypeKind::kBrainFloat;
}

// The dtype of a quotient or a mean.
inline DType FloatFor(DType dtype) {
  if (IsFloat(dtype)) return dtype;
  return SizeOf(dtype) >= sizeof(int32_t) ? DType::kFloat64 : DType::kFloat32;
}

// As in PyTorch, except that int32 stands in for its int16.
inline DType Promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (SizeOf(a) != SizeOf(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  return IsFloat(a) ? DType::kFloat32 : DType::kInt32;
}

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

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << NameOf(dtype); }

}  // namespace mxpool
