#include "ops/families/autograd/find_loss.h"

#include <algorithm>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/placeholder.h"
#include "ops/families/autograd/wide_loss.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/rewrite/view.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {
namespace {

constexpr const char* kLossName = "a wide loss";
constexpr double kMostPaths = 1 << 12;  // OneHotIn walks each path to a shared node

bool AreWideScores(const Shape& shape) { return shape.size() * sizeof(float) > kWideBytes; }

// Whether an input may be scores, from which `made` values were taken. A product's operands are
// smaller than its result, so a trace ends at them.
bool IsFollowed(const TapeInput& input, int64_t made) {
  const Shape& shape = input.values->shape();
  return input.source.entry != nullptr && input.source.entry->derive && AreWideScores(shape) &&
         shape.size() >= made;
}

class Trace {
 public:
  NDArray Of(const TapeInput& input, int64_t made) {
    if (input.source.entry == nullptr) return input.array();
    if (IsFollowed(input, made) && input.values->bulk().depth + depth_ < Expr::kMaxDepth / 4)
      return Run(*input.source.entry, input.values->shape().size())[input.source.output];
    ExprPtr placeholder = PlaceholderFor(*input.values, "it reads its input at the call");
    leaves_.emplace(placeholder, input.array());
    return NDArray(placeholder);
  }

  const Arrays& Run(const TapeEntry& entry, int64_t made) {
    if (const auto found = done_.find(&entry); found != done_.end()) return found->second;
    Arrays inputs;
    ++depth_;
    for (const TapeInput& input : entry.inputs) inputs.push_back(Of(input, made));
    --depth_;
    const ScopedMode replaying(ModeOfReplay(entry));
    return done_[&entry] = entry.derive(inputs);
  }

  // A part of the trace with its real values, recorded as a call of the arrays under it.
  NDArray Recorded(const std::string& name, const ExprPtr& root) const {
    std::vector<ExprPtr> placeholders;
    Arrays inputs;
    for (const ExprPtr& node : InputsFirst(root)) {
      if (!node->Is<PlaceholderOp>()) continue;
      placeholders.push_back(node);
      inputs.push_back(leaves_.at(node));
    }
    if (inputs.empty()) return NDArray(root);
    if (root == placeholders[0]) return inputs[0];
    return Record(name, inputs, [root, placeholders](const Arrays& in) {
      Replacements real;
      for (size_t i = 0; i < in.size(); ++i) real[placeholders[i].get()] = in[i].Snapshot();
      return Arrays{NDArray(Substitute(root, real))};
    })[0];
  }

 private:
  std::unordered_map<ExprPtr, NDArray> leaves_;
  std::unordered_map<const TapeEntry*, Arrays> done_;
  int depth_ = 0;
};

// A product that gives these rewritten scores, up to rounding, or null. A scale, such as a
// temperature, goes into the data.
ExprPtr AsProduct(const ExprPtr& scores) {
  if (scores->Is<ProductOp>()) return scores->input(1).shape().rank() == 2 ? scores : nullptr;
  const auto* map = scores->As<MapOp>();
  const bool is_step = map != nullptr ? !scores->inputs().empty() && !map->scalar_first
                                      : scores->Is<CastOp>() && IsFloat(scores->dtype());
  ExprPtr product = is_step ? AsProduct(scores->inputs()[0]) : nullptr;
  if (product == nullptr || map == nullptr) return product;
  if (product->dtype() != scores->dtype()) return nullptr;

  std::vector<ExprPtr> in = product->inputs();
  for (ExprPtr& operand : in) operand = Cast(operand, product->dtype());
  const ExprPtr other = scores->inputs().size() > 1 ? scores->inputs()[1] : nullptr;
  const Function function = map->function;
  if (function == Function::kAdd || function == Function::kSubtract) {
    const ExprPtr row = other != nullptr ? SharedRow(other) : nullptr;
    if (row == nullptr) return nullptr;
    in.resize(3);
    in[2] = in[2] != nullptr || function == Function::kSubtract
                ? Of(function, in[2] != nullptr ? Term(in[2]) : 0, row).expr
                : row;
  } else if (function == Function::kMultiply || function == Function::kDivide) {
    const bool is_one_number =
        other == nullptr || (other->Is<BroadcastOp>() && other->input().shape().size() == 1);
    if (!is_one_number) return nullptr;
    const Term factor =
        other != nullptr ? Term(Reshape(other->inputs()[0], {1})) : map->scalar.real;
    for (size_t i = 0; i < in.size(); i += 2) in[i] = Of(function, in[i], factor).expr;
  } else {
    return nullptr;
  }
  return Remake(*product, product->shape(), std::move(in));
}

std::optional<Layer> LayerOf(const Trace& trace, const ExprPtr& scores) {
  const ExprPtr product = AreWideScores(scores->shape()) ? AsProduct(Rewrite(scores)) : nullptr;
  if (product == nullptr || MayBeSparse(product->input(0)) ||
      !WideLoss::Suits(product->input(0).shape(), {scores->shape().back()}, product->dtype())) {
    return std::nullopt;
  }
  Layer layer{{}, product->As<ProductOp>()->by_columns};
  for (const ExprPtr& operand : product->inputs()) {
    // The layer widens its arrays itself, after it has undone any transpose.
    const bool widens = operand->Is<CastOp>() && IsFloat(operand->input().dtype()) &&
                        ComputeType(operand->input().dtype()) == operand->dtype();
    layer.arrays.push_back(trace.Recorded(kLossName, widens ? operand->inputs()[0] : operand));
  }
  return layer;
}

// If each row of `expr` is zero except in one column, as a product with one-hot rows is: the test
// that says where.
const Expr* OneHotIn(const Expr& expr) {
  const auto* map = expr.As<MapOp>();
  if (map != nullptr && map->function == Function::kEqual && expr.inputs().size() == 2) {
    const ExprPtr places = SharedRow(expr.inputs()[1]);
    return SharedColumn(expr.input()) && places && places->Is<IotaOp>() ? &expr : nullptr;
  }
  const bool keeps_zeros =
      map != nullptr ? map->function == Function::kMultiply || map->function == Function::kNegative
                     : expr.Is<CastOp>();
  for (size_t i = 0; keeps_zeros && i < expr.inputs().size(); ++i) {
    if (const Expr* test = OneHotIn(expr.input(i))) return test;
  }
  return nullptr;
}

// sum(one_hot(ids) * x) -> pick(x, ids). Null for any other node.
ExprPtr SumAsPick(const Expr& sum) {
  const auto* op = sum.As<ReduceOp>();
  const bool is_of_rows = op && op->reduction == Reduction::kSum && op->axis == LastAxis(sum);
  const Expr* test = is_of_rows && sum.bulk().nodes < kMostPaths ? OneHotIn(sum.input()) : nullptr;
  if (test == nullptr || test->bulk().abstract) return nullptr;
  const Shape matrix{sum.shape().size(), test->shape().back()};
  const ExprPtr given = Reshape(SharedColumn(test->input()), {matrix[0]});
  const Term ids =
      Of(Function::kMinimum, Of(Function::kMaximum, given, 0), static_cast<double>(matrix[1] - 1));
  const std::function<ExprPtr(const ExprPtr&)> at_ids = [&](const ExprPtr& expr) {
    if (expr.get() == test) return Map(Function::kEqual, given, ids.expr);
    if (OneHotIn(*expr) != test) return Rewrite(Pick(Reshape(expr, matrix), ids.expr));
    std::vector<ExprPtr> inputs = expr->inputs();
    std::transform(inputs.begin(), inputs.end(), inputs.begin(), at_ids);
    return Remake(*expr, {matrix[0]}, std::move(inputs));
  };
  return Reshape((Term(at_ids(sum.inputs()[0])) / static_cast<double>(op->divisor)).expr,
                 sum.shape());
}

// The values of a pick from a softmax, from a recorded loss. Null for any other node.
ExprPtr PickAsLoss(Trace& trace, const Expr& pick) {
  const auto* softmax = pick.Is<PickOp>() ? pick.input().As<SoftmaxOp>() : nullptr;
  const auto layer = softmax ? LayerOf(trace, pick.input().inputs()[0]) : std::nullopt;
  if (!layer) return nullptr;
  const NDArray losses = RecordLoss(
      kLossName, *layer, StoredNow(pick.inputs()[1], kLossName),
      [](const Term& column) { return NDArray(StoredNow(column.expr, kLossName)); },
      [](const Term& g) { return g; });
  const Term logs =
      -Term(trace.Of({losses.Snapshot(), StorageType::kDense, losses.source()}, 0).Snapshot());
  const Term values = softmax->logarithm ? logs : Of(Function::kExp, logs);
  return Reshape(Cast(values.expr, pick.dtype()), pick.shape());
}

template <typename Rule>
ExprPtr WithRule(const ExprPtr& root, const Rule& rule) {
  Replacements found;
  for (const ExprPtr& node : InputsFirst(root)) {
    if (ExprPtr other = node->bulk().abstract ? rule(*node) : nullptr) found[node.get()] = other;
  }
  return Substitute(root, found);
}

}  // namespace

std::optional<NDArray> RecordAsWideLoss(const TapeEntry& call, const Arrays& results) {
  const int64_t made = results[0].shape().size();
  const auto shrinks = [&](const TapeInput& input) { return IsFollowed(input, made + 1); };
  if (!call.derive || results.size() > 1 ||
      std::none_of(call.inputs.begin(), call.inputs.end(), shrinks))
    return std::nullopt;
  Trace trace;
  const ExprPtr picking = WithRule(trace.Run(call, made)[0].Snapshot(), SumAsPick);
  const ExprPtr fused =
      WithRule(picking, [&](const Expr& node) { return PickAsLoss(trace, node); });
  return fused != picking ? std::optional(trace.Recorded(call.name, fused)) : std::nullopt;
}

std::optional<Layer> WideLayerBehind(const NDArray& scores, int64_t rows) {
  const TapeInput input{scores.Snapshot(), scores.stype(), scores.source()};
  if (!IsFollowed(input, 0)) return std::nullopt;
  Trace trace;
  return LayerOf(trace,
                 Reshape(trace.Of(input, 0).Snapshot(), {rows, scores.shape().size() / rows}));
}

}  // namespace mxpool
