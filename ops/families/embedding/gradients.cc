#include "ops/families/autograd/rules.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

Gradient OfTake(const Site& step) {
  const int axis = step.node.As<TakeOp>()->axis;
  const ExprPtr& ids = step.node.inputs()[1];
  const int64_t count = ids->shape().size();
  const ExprPtr g = MoveAxis(Reshape(step.g, step.x()->shape().With(axis, count)), axis, 0);
  const IndexList list(StoredNow(Reshape(ids, {count}), kGradientOrigin));
  return AlongAxis(SumByRow(list, Reshape(g, AsMatrix(g->shape()))), step.x(), axis);
}

Gradient OfPick(const Site& step) {
  const Shape column{step.g->shape()[0], 1};
  return AtPicks(Reshape(step.g, column), Reshape(step.node.inputs()[1], column),
                 step.x()->shape()[1]);
}

const GradientRule kEmbeddingGradients[] = {
    {TakeOp::kKind, OfTake},
    {PickOp::kKind, OfPick},
};

}  // namespace
}  // namespace mxpool
