// A function's inputs, and the checks that many functions share.
#pragma once

#include <vector>

#include "ops/engine/array/ndarray.h"

namespace mxpool {

// The context that a function of these arrays runs on.
MXPOOL_API Context ContextOf(const Arrays& arrays);
// The inputs as a function reads them (NDArray::Operand), on that context.
MXPOOL_API std::vector<ExprPtr> Operands(const Arrays& arrays);
inline ExprPtr ValuesOf(const NDArray& array) { return array.Operand(array.context()); }

DType PromotedType(const Arrays& arrays);

void RequireSameDType(DType a, DType b);
void RequireFloats(DType dtype);
void RequireShape(const char* input, const Shape& actual, const Shape& expected);

}  // namespace mxpool
