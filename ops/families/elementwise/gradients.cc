#include "ops/engine/read/upload.h"
#include "ops/families/autograd/rules.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"

namespace mxpool {
namespace {

// For y = function(a, b), whose gradient is g: the gradient of `a`, or of `b`. A number means
// zeros.
Term Derivative(Function function, bool of_second, const Term& g, const Term& a, const Term& b,
                const Term& y) {
  using F = Function;
  switch (function) {
#define MXPOOL_CASE(id, number, name, ufunc, operands, domain, first, second, summary, kernel, \
                    of_a, of_b)                                                                \
  case F::k##id: return of_second ? Term(of_b) : Term(of_a);
    MXPOOL_FUNCTIONS(MXPOOL_CASE)  // NOLINT(bugprone-branch-clone): many functions are flat
#undef MXPOOL_CASE
  }
  return 0;
}

Gradient OfMap(const Site& step) {
  const MapOp& op = *step.node.As<MapOp>();
  Term operands[] = {op.scalar.real, op.scalar.real};
  const std::vector<ExprPtr>& in = step.node.inputs();
  for (size_t i = 0; i < in.size(); ++i) operands[op.scalar_first ? 1 : i] = in[i];
  return Derivative(op.function, op.scalar_first || step.number == 1, step.g, operands[0],
                    operands[1], step.y)
      .expr;
}

const GradientRule kElementwiseGradients[] = {
    {MapOp::kKind, OfMap, true},
    {CastOp::kKind, OfMove, true},
    {UploadOp::kKind, OfMove, true},
};

}  // namespace
}  // namespace mxpool
