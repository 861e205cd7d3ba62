#include "ops/families/autograd/rules.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/broadcast.h"

namespace mxpool {
namespace {

// As in MXNet, every value that ties for a max or min gets the whole gradient.
Gradient OfReduce(const Site& step) {
  const ReduceOp& op = *step.node.As<ReduceOp>();
  if (op.reduction == Reduction::kArgmax || op.reduction == Reduction::kArgmin) return {};
  if (op.reduction != Reduction::kSum)
    return Where(Of(Function::kEqual, Cast(step.x(), step.y->dtype()), step.y), step.g).expr;
  const Term share = op.divisor > 1 ? Term(step.g) / static_cast<double>(op.divisor) : Term(step.g);
  return Broadcast(share.expr, step.x()->shape());
}

Gradient OfSoftmax(const Site& step) {
  const Term g = step.g;
  const Term y = step.y;
  const auto row_sums = [](const Term& a) {
    return Term(Reduce(Reduction::kSum, a.expr, {a.expr->shape().rank() - 1}));
  };
  if (step.node.As<SoftmaxOp>()->logarithm) return (g - Of(Function::kExp, y) * row_sums(g)).expr;
  return (y * (g - row_sums(g * y))).expr;
}

const GradientRule kReduceGradients[] = {
    {ReduceOp::kKind, OfReduce, true},
    {SoftmaxOp::kKind, OfSoftmax},
};

}  // namespace
}  // namespace mxpool
