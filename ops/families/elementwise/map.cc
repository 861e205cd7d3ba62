#include "ops/families/elementwise/map.h"

#include <utility>

#include "ops/engine/array/operands.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/chain.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {
namespace {

class MapExpr final : public Primitive<MapOp> {
 public:
  MapExpr(const NodeSpec& node, MapOp op) : Primitive(node, op) {
    RowOf(op.function);  // throws for an unknown function
  }

  Scratch Needs(const Region& region, Survey& survey) const override {
    return Chain::Needs(*this, Chain::Top::kComputed, region, survey);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Chain(*this, Chain::Top::kComputed, workspace.readers()).Write(region, out, workspace);
  }
};

// A stored operand gains its leading axes before it is cast, since a reshape would end the chain.
ExprPtr Stretched(const ExprPtr& operand, const Shape& shape) {
  const int added = shape.rank() - operand->shape().rank();
  if (added == 0 || !operand->Is<CastOp>() || operand->input().AllInPlace() == nullptr)
    return Broadcast(operand, shape);
  Dims aligned;
  for (int i = 0; i < shape.rank(); ++i)
    aligned.push_back(i < added ? 1 : operand->shape()[i - added]);
  return Broadcast(Cast(Reshape(operand->inputs()[0], Shape(aligned)), operand->dtype()), shape);
}

ExprPtr Make(Function function, const Shape& shape, std::vector<ExprPtr> inputs, Number scalar,
             bool scalar_first) {
  const DType dtype = inputs[0]->dtype();
  const Context context = inputs[0]->context();
  const Domain domain = RowOf(function).domain;
  if (domain == Domain::kRounding && !IsFloat(dtype)) return inputs[0];
  const DType wide =
      IsFloat(dtype) || HasIntegerKernel(domain) ? ComputeType(dtype) : DType::kFloat64;
  // Round the scalar as the array would, so that `a == 0.1` can be true.
  VisitDType(dtype, [&](auto zero) {
    if constexpr (kIsNarrowFloat<decltype(zero)>) scalar.real = zero.From(scalar.real).ToFloat();
  });
  for (ExprPtr& input : inputs) input = Stretched(Cast(input, wide), shape);
  return Cast(MakeExpr<MapExpr>({context, shape, wide, std::move(inputs)},
                                {function, scalar, scalar_first}),
              dtype);
}

}  // namespace

const Kind MapOp::kKind = Register<MapExpr>("map", "arithmetic");

ExprPtr Map(Function function, const ExprPtr& a, Number b) {
  return Make(function, a->shape(), {a}, b, false);
}

ExprPtr Map(Function function, Number a, const ExprPtr& b) {
  return Make(function, b->shape(), {b}, a, true);
}

ExprPtr Map(Function function, const ExprPtr& a, const ExprPtr& b) {
  RequireSameDType(a->dtype(), b->dtype());
  return Make(function, BroadcastShape(a->shape(), b->shape()), {a, b}, {}, false);
}

ExprPtr Constant(Context context, const Shape& shape, DType dtype, Number value) {
  return Cast(MakeExpr<MapExpr>({context, shape, ComputeType(dtype), {}},
                                {Function::kMaximum, value, false}),
              dtype);
}

std::optional<Function> UnaryFunctionOf(const Expr& expr) {
  const auto* map = expr.As<MapOp>();
  if (map == nullptr || expr.inputs().size() != 1 || map->scalar_first) return std::nullopt;
  return map->function;
}

Trend TrendOf(const Expr& expr) {
  const auto* map = expr.As<MapOp>();
  if (map == nullptr || expr.inputs().size() != 1 || !IsFloat(expr.dtype())) return Trend::kNone;
  // Use the scalar as the kernel sees it: as a float it may have rounded to zero or to infinity.
  const double scalar =
      expr.dtype() == DType::kFloat32 ? map->scalar.As<float>() : map->scalar.real;
  if (!std::isfinite(scalar)) return Trend::kNone;
  const FunctionRow& row = RowOf(map->function);
  const Trend trend = map->scalar_first ? row.in_second : row.in_first;
  if (trend != Trend::kBySign && trend != Trend::kRisesIfPositive) return trend;
  if (scalar > 0) return Trend::kRises;
  return scalar < 0 && trend == Trend::kBySign ? Trend::kFalls : Trend::kNone;
}

}  // namespace mxpool
