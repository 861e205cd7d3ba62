#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// A matrix of floats in another library's layout. Its input is a stored vector of bytes.
struct StridedOp {
  static const Kind kKind;
  int format;      // a FloatFormat
  int64_t offset;  // of the first element. This and the strides count bytes
  Dims strides;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("format", format);
    visit("offset", offset);
    visit("strides", strides);
  }
};

// The result is float64 if that is the layout's format, and otherwise float32. Throws unless every
// element lies within `bytes`.
MXPOOL_API ExprPtr Strided(const ExprPtr& bytes, const Shape& shape, const StridedOp& layout);

}  // namespace mxpool
