#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Its inputs are a CsrOp, the right operand, and perhaps a bias.
struct CsrProductOp : NoSettings {
  static const Kind kKind;
};

// Rows this short are multiplied faster in dense form, if the right operand is laid out like a
// layer's weight.
constexpr int64_t kShortCsrRow = 1024;

// A csr array times a matrix, at a cost that follows the stored values. Both are float32 or both
// float64, on one device. Without a bias, each result adds its rounded terms in order. With a bias,
// even of zeros, the results have the same bits as Product's.
ExprPtr CsrProduct(const NDArray& left, const ExprPtr& right, const ExprPtr& bias = nullptr);

}  // namespace mxpool
