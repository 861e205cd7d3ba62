#include "ops/engine/array/operands.h"

#include "ops/engine/read/upload.h"

namespace mxpool {

Context ContextOf(const Arrays& arrays) {
  if (arrays.size() == 1) return arrays[0].context();
  std::vector<Context> contexts;
  contexts.reserve(arrays.size());
  for (const NDArray& array : arrays) contexts.push_back(array.context());
  return OperatorContext(contexts);
}

std::vector<ExprPtr> Operands(const Arrays& arrays) {
  const Context context = ContextOf(arrays);
  std::vector<ExprPtr> operands;
  operands.reserve(arrays.size());
  for (const NDArray& array : arrays) operands.push_back(array.Operand(context));
  return operands;
}

DType PromotedType(const Arrays& arrays) {
  DType dtype = DType::kBool;
  for (const NDArray& array : arrays) dtype = Promote(dtype, array.dtype());
  return dtype;
}

void RequireSameDType(DType a, DType b) {
  if (a == b) return;
  throw InvalidArgument(StrCat("the operands are ", a, " and ", b, "; convert one with astype"));
}

void RequireFloats(DType dtype) {
  if (!IsFloat(dtype))
    throw InvalidArgument(StrCat("it takes floats, not ", dtype, "; use astype"));
}

void RequireShape(const char* input, const Shape& actual, const Shape& expected) {
  if (actual == expected) return;
  throw InvalidArgument(StrCat("the ", input, " has shape ", actual, ", but must have ", expected));
}

}  // namespace mxpool
