#pragma once

namespace mxpool {

// The enumerators have the same values as in MXNet.
enum class DType { kFloat32, kFloat64, kFloat16, kUint8, kInt32, kInt8, kInt64, kBool };

}  // namespace mxpool
