#include "ops/families/rewrite/rewrite.h"

#include <optional>
#include <utility>
#include <vector>

#include "ops/engine/expr/dag.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/view.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

// A rule can add a few nodes under the operands, so the deepest expressions stay as they are.
constexpr int kMostDepth = Expr::kMaxDepth / 2;
// A small array is computed whole if a list has at least one id for every kElementsPerId elements.
constexpr int64_t kElementsPerId = 8;
constexpr size_t kSmallArray = kMiB;

// Whether an operand lies beside the spine, so that selecting from it repeats no arithmetic.
bool IsSide(const Expr& operand) {
  return operand.Is<BroadcastOp>() || operand.AllInPlace() != nullptr;
}

// The input on the spine of an elementwise node, if it has just one.
std::optional<size_t> SpineOfStep(const Expr& expr) {
  if (!expr.Is<MapOp>() && !expr.Is<CastOp>()) return std::nullopt;
  if (expr.inputs().size() == 1) return 0;
  if (expr.inputs().size() != 2 || IsSide(expr.input(0)) == IsSide(expr.input(1)))
    return std::nullopt;
  return IsSide(expr.input(0)) ? 1 : 0;
}

// The rules. Each returns null where it does not apply.

// bias + scores -> scores + bias, and likewise for a product and a scalar.
ExprPtr Commute(const Expr& expr) {
  const auto* map = expr.As<MapOp>();
  if (map == nullptr || (map->function != Function::kAdd && map->function != Function::kMultiply))
    return nullptr;
  const std::vector<ExprPtr>& in = expr.inputs();
  if (in.size() == 1) return map->scalar_first ? Map(map->function, in[0], map->scalar) : nullptr;
  const bool swaps = in.size() == 2 && !in[0]->Is<ProductOp>() &&
                     (in[1]->Is<ProductOp>() || SpineOfStep(expr) == size_t{1});
  return swaps ? expr.WithInputs({in[1], in[0]}) : nullptr;
}

// product + row -> product with a bias, and likewise for a difference.
ExprPtr FoldBias(const Expr& expr) {
  const auto* map = expr.As<MapOp>();
  if (map == nullptr || expr.inputs().size() != 2 || !TakesBiasExactly(expr.input(0)) ||
      (map->function != Function::kAdd && map->function != Function::kSubtract)) {
    return nullptr;
  }
  ExprPtr bias = SharedRow(expr.inputs()[1]);
  if (bias == nullptr) return nullptr;
  if (map->function == Function::kSubtract) bias = Map(Function::kNegative, bias);
  const Expr& product = expr.input(0);
  return Remake(product, expr.shape(), {product.inputs()[0], product.inputs()[1], bias});
}

// view(f(x, y)) -> f(view(x), view(y))
ExprPtr SinkViewThroughStep(const Expr& expr) {
  const std::optional<View> view = View::Of(expr);
  if (!view || !SpineOfStep(expr.input())) return nullptr;
  std::vector<ExprPtr> operands = expr.input().inputs();
  for (ExprPtr& operand : operands) operand = Rewrite(view->Both(operand));
  return Remake(expr.input(), expr.shape(), std::move(operands));
}

// view(broadcast(x)) -> broadcast(view(x)), for a row or a column.
ExprPtr SinkViewThroughBroadcast(const Expr& expr) {
  const std::optional<View> view = View::Of(expr);
  if (!view || !expr.input().Is<BroadcastOp>()) return nullptr;
  if (const ExprPtr column = SharedColumn(expr.input()))
    return Broadcast(view->Rows(column), expr.shape());
  const ExprPtr row = SharedRow(expr.inputs()[0]);
  return row != nullptr ? Broadcast(view->Columns(row, 0), expr.shape()) : nullptr;
}

// view(softmax(x)) -> columns(softmax(rows(x))). The sums need every column.
ExprPtr SinkRowsThroughSoftmax(const Expr& expr) {
  const std::optional<View> view = View::Of(expr);
  if (!view || !expr.input().Is<SoftmaxOp>() || !view->chooses_rows()) return nullptr;
  const Expr& softmax = expr.input();
  const ExprPtr scores = view->Rows(softmax.inputs()[0]);
  // Rows that are repeated share their sums.
  const bool shares = view->repeats_rows() || !softmax.input(1).Is<RowSumsOp>();
  const ExprPtr sums = shares ? view->Rows(softmax.inputs()[1]) : SumsOfRows(scores);
  return view->Columns(Remake(softmax, scores->shape(), {scores, sums}), LastAxis(*scores));
}

// view(product(left, right, bias)) -> product(rows(left), columns(right), columns(bias))
ExprPtr SinkViewIntoProduct(const Expr& expr) {
  const std::optional<View> view = View::Of(expr);
  const auto* product = view ? expr.input().As<ProductOp>() : nullptr;
  if (product == nullptr || expr.input().input(1).shape().rank() != 2) return nullptr;
  std::vector<ExprPtr> operands = expr.input().inputs();
  operands[0] = view->Rows(operands[0]);
  operands[1] = view->Columns(operands[1], product->by_columns ? 0 : 1);
  if (operands.size() > 2) operands[2] = view->Columns(operands[2], 0);
  return Remake(expr.input(), expr.shape(), std::move(operands));
}

// transpose(product(a, b)) -> product(transpose(b), transpose(a)). The terms and their order stay.
ExprPtr SinkTransposeIntoProduct(const Expr& expr) {
  if (!expr.Is<TransposeOp>() || expr.shape().rank() != 2 || !FusedProduct::Suits(expr.input()) ||
      expr.input().inputs().size() != 2) {
    return nullptr;
  }
  const std::vector<ExprPtr>& in = expr.input().inputs();
  const bool by_columns = expr.input().As<ProductOp>()->by_columns;
  return Product(by_columns ? in[1] : MoveAxis(in[1], 0, 1), MoveAxis(in[0], 0, 1));
}

// take(flattened(x), ids) -> pick(take(x, rows), columns). That is x[rows, columns], which would
// otherwise ask for one element at a time.
ExprPtr PairIndices(const Expr& expr) {
  if (!expr.Is<TakeOp>() || !expr.input().Is<ReshapeOp>() || LastAxis(expr.input()) != 0)
    return nullptr;
  const ExprPtr& array = expr.input().inputs()[0];
  const int64_t size = array->shape().size();
  const int64_t count = expr.shape().size();
  if (LastAxis(*array) < 1 || array->shape().back() == size || array->AllInPlace() != nullptr ||
      (array->bytes() <= kSmallArray && size <= kElementsPerId * count)) {
    return nullptr;
  }
  const int64_t length = array->shape().back();
  const ExprPtr ids = Reshape(expr.inputs()[1], {count});
  const Number divisor = Number::Of(static_cast<double>(length));
  const ExprPtr rows = Take(expr.origin(), Reshape(array, {size / length, length}), 0,
                            Map(Function::kDivide, ids, divisor));
  return Reshape(Rewrite(Pick(rows, Map(Function::kModulo, ids, divisor))), expr.shape());
}

// pick(f(x, y)) -> f(pick(x), pick(y))
ExprPtr SinkPickThroughStep(const Expr& expr) {
  if (!expr.Is<PickOp>() || !SpineOfStep(expr.input())) return nullptr;
  std::vector<ExprPtr> operands = expr.input().inputs();
  for (ExprPtr& operand : operands) operand = Rewrite(Pick(operand, expr.inputs()[1]));
  return Remake(expr.input(), expr.shape(), std::move(operands));
}

// pick(broadcast(x)) -> x for a column, and take(x) for a row.
ExprPtr SinkPickThroughBroadcast(const Expr& expr) {
  if (!expr.Is<PickOp>() || !expr.input().Is<BroadcastOp>()) return nullptr;
  if (const ExprPtr column = SharedColumn(expr.input())) return Reshape(column, expr.shape());
  const ExprPtr row = SharedRow(expr.inputs()[0]);
  return row != nullptr ? Take(expr.origin(), row, 0, expr.inputs()[1]) : nullptr;
}

// pick(softmax(x)) -> normalise(pick(x), sums(x)), so that one sweep serves all rows.
ExprPtr SinkPickThroughSoftmax(const Expr& expr) {
  const auto* softmax = expr.Is<PickOp>() ? expr.input().As<SoftmaxOp>() : nullptr;
  // Gradients and the wide loss are found from the softmax itself.
  if (softmax == nullptr || expr.bulk().abstract) return nullptr;
  const std::vector<ExprPtr>& in = expr.input().inputs();
  return Normalised(Rewrite(Pick(in[0], expr.inputs()[1])), Reshape(in[1], expr.shape()),
                    softmax->logarithm);
}

enum class When { kAlways, kForHeads };

struct Rule {
  ExprPtr (*apply)(const Expr&);
  When when;
};

constexpr Rule kRules[] = {
    {Commute, When::kAlways},
    {FoldBias, When::kAlways},
    {PairIndices, When::kAlways},
    {SinkViewThroughStep, When::kForHeads},
    {SinkViewThroughBroadcast, When::kForHeads},
    {SinkRowsThroughSoftmax, When::kForHeads},
    {SinkViewIntoProduct, When::kForHeads},
    {SinkTransposeIntoProduct, When::kForHeads},
    {SinkPickThroughStep, When::kForHeads},
    {SinkPickThroughBroadcast, When::kForHeads},
    {SinkPickThroughSoftmax, When::kForHeads},
};

bool CanRewrite(const Expr& expr) {
  return !expr.inputs().empty() && expr.shape().rank() > 0 && expr.shape().size() > 0 &&
         expr.bulk().depth <= kMostDepth;
}

// The result of the first rule that applies, or null.
ExprPtr ApplyRule(const Expr& expr, When when) {
  if (!CanRewrite(expr)) return nullptr;
  for (const Rule& rule : kRules) {
    if (rule.when != When::kAlways && rule.when != when) continue;
    if (ExprPtr result = rule.apply(expr)) return result;
  }
  return nullptr;
}

// The same node, with its input on the spine rewritten.
ExprPtr RewriteInput(const ExprPtr& expr) {
  if (!CanRewrite(*expr)) return expr;
  const bool passes = expr->Is<SoftmaxOp>() || expr->Is<PickOp>() || View::Of(*expr);
  const std::optional<size_t> spine = passes ? 0 : SpineOfStep(*expr);
  if (!spine) return expr;
  std::vector<ExprPtr> inputs = expr->inputs();
  inputs[*spine] = Rewrite(inputs[*spine]);
  if (expr->Is<SoftmaxOp>() && inputs[1]->Is<RowSumsOp>())
    inputs[1] = inputs[1]->WithInputs({inputs[0]});
  return expr->WithInputs(std::move(inputs));
}

}  // namespace

ExprPtr Rewrite(ExprPtr expr) {
  for (;;) {
    expr = RewriteInput(expr);
    ExprPtr next = ApplyRule(*expr, When::kForHeads);
    if (next == nullptr) return expr;
    expr = std::move(next);
  }
}

std::vector<ExprPtr> HeadsOf(const ExprPtr& scores) {
  const ExprPtr rows = WithoutRegrouping(scores);
  const auto* joined = rows->As<ConcatenateOp>();
  if (joined == nullptr || joined->axis != 0 || LastAxis(*rows) == 0) return {Rewrite(rows)};
  std::vector<ExprPtr> heads;
  for (const ExprPtr& part : rows->inputs()) {
    for (ExprPtr& head : HeadsOf(part)) heads.push_back(std::move(head));
  }
  return heads;
}

ExprPtr Simplify(ExprPtr expr) {
  while (ExprPtr next = ApplyRule(*expr, When::kAlways)) expr = std::move(next);
  return expr;
}

}  // namespace mxpool
