#include "ops/families/autograd/gradient.h"

#include <algorithm>

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/spread_rows.h"

namespace mxpool {
namespace {

// The gradient's values among the rows `all`, which include its own.
ExprPtr Among(const Gradient& gradient, const IndexList& all) {
  if (gradient.rows->size() == all.size()) return gradient.values;
  const IndexList places(gradient.rows->size(), kGradientOrigin);
  for (int64_t i = 0, at = 0; i < places.size(); ++i) {
    while (all[at] != (*gradient.rows)[i]) ++at;
    places[i] = at;
  }
  return SpreadRows(gradient.values, places.On(gradient.values->context()), all.size());
}

}  // namespace

ExprPtr Dense(const Gradient& gradient, const Expr& of) {
  if (!gradient) return Constant(of.context(), of.shape(), of.dtype());
  if (!gradient.rows || gradient.rows->size() == of.shape()[0]) return gradient.values;
  return SpreadRows(gradient.values, gradient.rows->On(of.context()), of.shape()[0]);
}

Gradient Conformed(Gradient gradient, const Expr& of) {
  if (!gradient || gradient.values->shape().size() == 0) return {};
  const Shape shape = gradient.rows ? of.shape().With(0, gradient.rows->size()) : of.shape();
  gradient.values = Reshape(Cast(gradient.values, of.dtype()), shape);
  if (!gradient.values->context().SameDevice(of.context()))
    gradient.values = Stored(Materialize(gradient.values, of.context(), kGradientOrigin));
  return gradient;
}

Gradient Sum(const Gradient& a, const Gradient& b, const Expr& of) {
  if (!a || !b) return a ? a : b;
  if (!a.rows || !b.rows) return Map(Function::kAdd, Dense(a, of), Dense(b, of));
  const IndexList rows = Union(*a.rows, *b.rows, kGradientOrigin);
  return {Map(Function::kAdd, Among(a, rows), Among(b, rows)), rows, a.is_sparse && b.is_sparse};
}

Gradient SumByRow(const IndexList& ids, const ExprPtr& g, const IndexList* sources,
                  const ExprPtr& weights) {
  const int64_t count = ids.size();
  if (count == 0) return {};
  const Context context = g->context();
  const IndexList order = StableOrder(ids, kGradientOrigin);
  const IndexList rows(count, kGradientOrigin);
  const IndexList starts(count + 1, kGradientOrigin);
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = ids[order[i]];
    if (distinct > 0 && rows[distinct - 1] == id) continue;
    rows[distinct] = id;
    starts[distinct++] = i;
  }
  starts[distinct] = count;
  if (distinct == count && sources == nullptr)
    return {Take(kGradientOrigin, g, 0, order.On(context)), rows, false};

  // Summing by segments is a product with a csr array that has a row for each segment.
  const DType dtype = ComputeType(g->dtype());
  const DenseArray factors = Materialize(
      weights != nullptr ? Cast(Take(kGradientOrigin, weights, 0, order.On(context)), dtype)
                         : Constant(context, {count}, dtype, Number::Of(1)),
      context, kGradientOrigin);
  const IndexList columns = sources != nullptr ? IndexList(count, kGradientOrigin) : order;
  for (int64_t i = 0; sources != nullptr && i < count; ++i) columns[i] = (*sources)[order[i]];
  const NDArray segments = CsrOf({{distinct, g->shape()[0]},
                                  factors,
                                  columns.On(context),
                                  starts.First(distinct + 1).On(context)});
  return {CsrProduct(segments, Cast(g, dtype)), rows.First(distinct), false};
}

DenseArray StoredNow(const ExprPtr& expr, const char* origin) {
  const DenseArray* stored = StoredArray(expr->Is<ReshapeOp>() ? expr->input() : *expr);
  if (stored != nullptr && stored->is_aligned()) return stored->View(0, expr->shape());
  return Materialize(expr, expr->context(), origin);
}

Gradient AlongAxis(Gradient rows, const ExprPtr& of, int axis) {
  if (axis == 0) return rows;
  const ExprPtr moved = MoveAxis(of, axis, 0);
  return MoveAxis(Dense(Conformed(std::move(rows), *moved), *moved), 0, axis);
}

}  // namespace mxpool
