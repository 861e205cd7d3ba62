#include "ops/families/elementwise/select.h"

#include "ops/engine/array/operands.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {

ExprPtr Select(const ExprPtr& condition, const ExprPtr& x, const ExprPtr& y) {
  RequireSameDType(x->dtype(), y->dtype());
  const DType wide = ComputeType(x->dtype());
  // Converting a condition such as 0.5 or 1e-300 could make it zero.
  const bool converts_safely = condition->dtype() == wide || !IsFloat(condition->dtype());
  const ExprPtr mask =
      Cast(converts_safely ? condition : Map(Function::kNotEqual, condition, Number{}), wide);
  return Cast(Map(Function::kAdd, Map(Function::kKeepIf, Cast(x, wide), mask),
                  Map(Function::kKeepUnless, Cast(y, wide), mask)),
              x->dtype());
}

ExprPtr WithinLengths(const Shape& shape, int axis, const ExprPtr& lengths) {
  const ExprPtr places = Reshape(Iota(lengths->context(), shape[axis]), AlongAxis(shape, axis));
  return Map(Function::kLesser, places, Cast(lengths, DType::kInt64));
}

}  // namespace mxpool
