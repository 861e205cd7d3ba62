#pragma once

// The dtype table. The columns:
// - the enumerator, and its number, which is MXNet's and the one that files hold;
// - the name, an element's type inside the library, and its DTypeKind;
// - the integer up to which it holds them all;
// - its names in .npy files ("" if NumPy lacks it) and in safetensors.
// clang-format off
#define MXPOOL_DTYPES(ROW)                                              \
  ROW(kFloat32, 0, "float32", float, kFloat, 1 << 24, "<f4", "F32")     \
  ROW(kFloat64, 1, "float64", double, kFloat, 1LL << 53, "<f8", "F64")  \
  ROW(kFloat16, 2, "float16", Half, kFloat, 2048, "<f2", "F16")         \
  ROW(kUint8, 3, "uint8", uint8_t, kUnsigned, UINT8_MAX, "|u1", "U8")   \
  ROW(kInt32, 4, "int32", int32_t, kSigned, INT32_MAX, "<i4", "I32")    \
  ROW(kInt8, 5, "int8", int8_t, kSigned, INT8_MAX, "|i1", "I8")         \
  ROW(kInt64, 6, "int64", int64_t, kSigned, INT64_MAX, "<i8", "I64")    \
  ROW(kBool, 7, "bool", Bool, kBool, 1, "|b1", "BOOL")                  \
  ROW(kBfloat16, 12, "bfloat16", Bfloat16, kBrainFloat, 256, "", "BF16")
// clang-format on

namespace mxpool {

enum class DType {
#define MXPOOL_ENUMERATOR(id, number, ...) id = (number),
  MXPOOL_DTYPES(MXPOOL_ENUMERATOR)
#undef MXPOOL_ENUMERATOR
};

// The enumerators have the same values as in MXNet.
enum class StorageType { kDense = 0, kRowSparse = 1, kCsr = 2 };

}  // namespace mxpool
