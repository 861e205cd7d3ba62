// A gradient rule for each primitive. Each builds an expression, and computes nothing but ids.
#include "ops/families/autograd/rules.h"

#include <algorithm>

#include "ops/engine/read/upload.h"
#include "ops/families/autograd/derivatives.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/convert/skip_zeros.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

struct Site {
  const Expr& node;
  const ExprPtr& y;
  size_t number;
  const ExprPtr& g;

  const ExprPtr& x() const { return node.inputs()[number]; }
};

ExprPtr SwapLast(const ExprPtr& a) {
  return MoveAxis(a, a->shape().rank() - 1, a->shape().rank() - 2);
}

ExprPtr AsRows(const ExprPtr& a) {
  return Reshape(a, {a->shape().size() / a->shape().back(), a->shape().back()});
}

// Takes a gradient by rows of `of` with `axis` moved to the front, and returns the gradient of `of`
// itself, which is dense unless `axis` is 0.
Gradient AlongAxis(Gradient rows, const ExprPtr& of, int axis) {
  if (axis == 0) return rows;
  const ExprPtr moved = MoveAxis(of, axis, 0);
  return MoveAxis(Dense(Conformed(std::move(rows), *moved), *moved), 0, axis);
}

Gradient OfMap(const Site& step) {
  const MapOp& op = *step.node.As<MapOp>();
  Term operands[] = {op.scalar.real, op.scalar.real};
  const std::vector<ExprPtr>& in = step.node.inputs();
  for (size_t i = 0; i < in.size(); ++i) operands[op.scalar_first ? 1 : i] = in[i];
  return Derivative(op.function, op.scalar_first || step.number == 1, step.g, operands[0],
                    operands[1], step.y);
}

Gradient OfMove(const Site& step) { return step.g; }

Gradient OfBroadcast(const Site& step) {
  Dims axes;
  for (int axis = 0; axis < step.node.shape().rank(); ++axis) {
    if (step.x()->shape()[axis] != step.node.shape()[axis]) axes.push_back(axis);
  }
  return Reduce(Reduction::kSum, step.g, axes);
}

// As in MXNet, every value that ties for a max or min gets the whole gradient.
Gradient OfReduce(const Site& step) {
  const ReduceOp& op = *step.node.As<ReduceOp>();
  if (op.reduction == Reduction::kArgmax || op.reduction == Reduction::kArgmin) return {};
  if (op.reduction != Reduction::kSum)
    return Where(Of(Function::kEqual, Cast(step.x(), step.y->dtype()), step.y), step.g).expr;
  const Term share = op.divisor > 1 ? Term(step.g) / static_cast<double>(op.divisor) : Term(step.g);
  return Broadcast(share.expr, step.x()->shape());
}

Gradient OfTranspose(const Site& step) {
  const Dims& order = step.node.As<TransposeOp>()->order;
  Dims inverse = order;
  for (int axis = 0; axis < order.size(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
  return Transpose(step.g, inverse);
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

Gradient OfTake(const Site& step) {
  const int axis = step.node.As<TakeOp>()->axis;
  const ExprPtr& ids = step.node.inputs()[1];
  const int64_t count = ids->shape().size();
  const ExprPtr g = MoveAxis(Reshape(step.g, step.x()->shape().With(axis, count)), axis, 0);
  const IndexList list(Computed(Reshape(ids, {count}), kGradientOrigin));
  return AlongAxis(SumByRow(list, Reshape(g, AsMatrix(g->shape()))), step.x(), axis);
}

Gradient OfPick(const Site& step) {
  const Shape column{step.g->shape()[0], 1};
  return AtPicks(Reshape(step.g, column), Reshape(step.node.inputs()[1], column),
                 step.x()->shape()[1]);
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

// The gradient of w in dot(csr, w): only the rows that the csr array's columns name.
Gradient TransposedTimes(const SparseForm& csr, const ExprPtr& g) {
  const IndexList starts(*csr.indptr);
  const IndexList sources(csr.indices.shape().size(), kGradientOrigin);
  for (int64_t row = 0; row + 1 < starts.size(); ++row)
    std::fill(sources.begin() + starts[row], sources.begin() + starts[row + 1], row);
  Gradient sums = SumByRow(IndexList(csr.indices), g, &sources, csr.values);
  sums.is_sparse = true;
  return sums;
}

Gradient OfProduct(const Site& step) {
  const ExprPtr& left = step.node.inputs()[0];
  const ExprPtr& right = step.node.inputs()[1];
  const bool by_columns = step.node.As<ProductOp>()->by_columns;
  const auto multiply = [](const ExprPtr& a, const ExprPtr& b) {
    const ExprPtr product = Product(a, b);
    return MayBeSparse(*a) || MayBeSparse(*b) ? SkipZeros(product) : product;
  };
  if (step.number == 0) return multiply(step.g, by_columns ? right : SwapLast(right));
  if (step.number == 2) return Reduce(Reduction::kSum, AsRows(step.g), {0});
  const bool is_batch = right->shape().rank() > 2;
  const ExprPtr rows = is_batch ? left : AsRows(left);
  const ExprPtr g = is_batch ? step.g : AsRows(step.g);
  const auto form = !is_batch && MayBeSparse(*rows) ? SparseFormOf(rows) : std::nullopt;
  if (form && form->is_csr() && !form->transposed)
    return AlongAxis(TransposedTimes(*form, g), right, by_columns ? 1 : 0);
  return by_columns ? multiply(SwapLast(g), rows) : multiply(SwapLast(rows), g);
}

struct Rule {
  const Kind& kind;
  Gradient (*apply)(const Site&);
  bool keeps_rows;  // each output row reads only the same row of an input with as many rows
};

const Rule kRules[] = {
    {MapOp::kKind, OfMap, true},
    {CastOp::kKind, OfMove, true},
    {UploadOp::kKind, OfMove, true},
    {ReshapeOp::kKind, OfMove, true},
    {BroadcastOp::kKind, OfBroadcast, true},
    {ReduceOp::kKind, OfReduce, true},
    {TransposeOp::kKind, OfTranspose, false},
    {ConcatenateOp::kKind, OfConcatenate, false},
    {SliceOp::kKind, OfSlice, false},
    {TakeOp::kKind, OfTake, false},
    {PickOp::kKind, OfPick, false},
    {SoftmaxOp::kKind, OfSoftmax, false},
    {ProductOp::kKind, OfProduct, false},
};

// Applies the rule to only those rows of the node that the gradient has.
Gradient InRows(const Rule& rule, const Expr& node, const ExprPtr& output, size_t input,
                const Gradient& g) {
  if (rule.apply == OfMove) return g;
  const DenseArray rows = g.rows->On(node.context());
  std::vector<ExprPtr> inputs = node.inputs();
  for (ExprPtr& each : inputs) each = Take(kGradientOrigin, each, 0, rows);
  const ExprPtr part = Remake(node, g.values->shape(), std::move(inputs));
  return {rule.apply({*part, Take(kGradientOrigin, output, 0, rows), input, g.values}).values,
          *g.rows, g.is_sparse};
}

}  // namespace

Gradient GradientOfInput(const Expr& node, const ExprPtr& output, size_t input, const Gradient& g) {
  const auto* rule = std::find_if(std::begin(kRules), std::end(kRules),
                                  [&](const Rule& each) { return &each.kind == &node.kind(); });
  if (rule == std::end(kRules))
    throw Unsupported(StrCat("its step '", node.kind().name(), "' has none"));
  const Expr& x = node.input(input);
  if (g.rows && rule->keeps_rows && x.shape().rank() > 0 && x.shape()[0] == node.shape()[0])
    return Conformed(InRows(*rule, node, output, input, g), x);
  return Conformed(rule->apply({node, output, input, Dense(g, node)}), x);
}

ExprPtr AtPicks(const ExprPtr& g, const ExprPtr& ids, int64_t length) {
  const ExprPtr is_picked = Map(Function::kEqual, Iota(g->context(), length), ids);
  return Where(Cast(is_picked, g->dtype()), g).expr;
}

}  // namespace mxpool
