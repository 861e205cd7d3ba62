#include "ops/engine/array/storing.h"
#include "ops/engine/expr/stored.h"
#include "ops/families/autograd/rules.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/spread_rows.h"

namespace mxpool {
namespace {

constexpr int64_t kMostRowsPerColumn = 1 << 10;  // beyond it, a list of row starts is not small

Gradient OfBroadcast(const Site& step) {
  Dims axes;
  for (int axis = 0; axis < step.node.shape().rank(); ++axis) {
    if (step.x()->shape()[axis] != step.node.shape()[axis]) axes.push_back(axis);
  }
  return Reduce(Reduction::kSum, step.g, axes);
}

// Single elements of a wide array, as an index chooses them, are a csr array, in which a tile finds
// its own quickly.
Gradient OfReshape(const Site& step) {
  const Shape& shape = step.x()->shape();
  if (!step.g->Is<SpreadRowsOp>() || step.g->shape().rank() != 1 || !IsWide(*step.x()))
    return step.g;
  const int64_t length = shape.back();
  const int64_t rows = shape.size() / length;
  if (rows > kMostRowsPerColumn * length) return step.g;
  const IndexList places(StoredInput(*step.g, 1));
  const IndexList starts(rows + 1, kGradientOrigin);
  const IndexList columns(places.size(), kGradientOrigin);
  for (int64_t row = 0; row <= rows; ++row)
    starts[row] = std::lower_bound(places.begin(), places.end(), row * length) - places.begin();
  for (int64_t i = 0; i < places.size(); ++i) columns[i] = places[i] % length;
  const Context context = step.g->context();
  const DenseArray values = StoredNow(step.g->inputs()[0], kGradientOrigin);
  return CsrOf({{rows, length}, values, columns.On(context), starts.On(context)}).Snapshot();
}

Gradient OfTranspose(const Site& step) {
  const Dims& order = step.node.As<TransposeOp>()->order;
  Dims inverse = order;
  for (int axis = 0; axis < order.size(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
  if (!IsWide(*step.g)) return Transpose(step.g, inverse);
  // An update reads a weight's gradient by rows, so the transpose goes into the product.
  return Rewrite(Transpose(
      step.g->Is<CastOp>() && IsFloat(step.g->input().dtype()) ? step.g->inputs()[0] : step.g,
      inverse));
}

Gradient OfConcatenate(const Site& step) {
  const int axis = step.node.As<ConcatenateOp>()->axis;
  int64_t start = 0;
  for (size_t i = 0; i < step.number; ++i) start += step.node.input(i).shape()[axis];
  return Slice(step.g,
               With(WholeRegion(step.g->shape()), axis, {start, 1, step.x()->shape()[axis]}));
}

// Works from the last axis to the first, so that the first axis can stay a list of rows.
Gradient OfSlice(const Site& step) {
  ExprPtr g = step.g;
  const auto zeros = [&](int axis, int64_t length) {
    return Constant(g->context(), g->shape().With(axis, length), g->dtype());
  };
  for (int axis = g->shape().rank() - 1; axis >= 0; --axis) {
    Axis range = step.node.As<SliceOp>()->ranges[axis];
    const int64_t length = step.x()->shape()[axis];
    if (range.step < 0) {
      g = Slice(g, With(WholeRegion(g->shape()), axis, {range.count - 1, -1, range.count}));
      range = {range[range.count - 1], -range.step, range.count};
    }
    if (range.count == length) continue;
    if (axis > 0 && range.is_consecutive()) {
      g = Concatenate(
          {zeros(axis, range.start), g, zeros(axis, length - range.start - range.count)}, axis);
      continue;
    }
    const IndexList rows(range.count, kGradientOrigin);
    for (int64_t i = 0; i < range.count; ++i) rows[i] = range[i];
    Gradient spread = AlongAxis({MoveAxis(g, axis, 0), rows, false}, zeros(axis, length), axis);
    if (axis == 0) return spread;
    g = spread.values;
  }
  return g;
}

const GradientRule kShapeGradients[] = {
    {ReshapeOp::kKind, OfReshape, true}, {BroadcastOp::kKind, OfBroadcast, true},
    {TransposeOp::kKind, OfTranspose},   {ConcatenateOp::kKind, OfConcatenate},
    {SliceOp::kKind, OfSlice},
};

}  // namespace
}  // namespace mxpool
