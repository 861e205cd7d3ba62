#include "ops/families/autograd/wide_loss.h"

#include "ops/families/autograd/gradient.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/product.h"
#include "ops/families/loss/class_gradient.h"
#include "ops/families/loss/row_totals.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

constexpr const char* kLossOrigin = "linear_cross_entropy";

ExprPtr Now(const ExprPtr& expr) { return Stored(StoredNow(expr, kLossOrigin)); }
ExprPtr Doubles(const ExprPtr& expr) { return Cast(expr, DType::kFloat64); }

ExprPtr Columns(const ExprPtr& matrix, int64_t first, int64_t count) {
  return Slice(matrix, {Axis::Whole(matrix->shape()[0]), {first, 1, count}});
}

ExprPtr ColumnsFrom(const ExprPtr& matrix, int64_t first) {
  return Columns(matrix, first, matrix->shape()[1] - first);
}

}  // namespace

ExprPtr Softcapped(const ExprPtr& scores, double limit) {
  return limit == 0 ? scores : (Of(Function::kTanh, Term(scores) * (1 / limit)) * limit).expr;
}

bool WideLoss::Suits(const Shape& data, const Shape& weight, DType dtype) {
  return ComputeType(dtype) == DType::kFloat32 && data.size() > 0 && weight[0] <= INT32_MAX;
}

WideLoss::WideLoss(const ExprPtr& data, ExprPtr weight, ExprPtr bias, const DenseArray& labels,
                   const LossOptions& options, const ExprPtr& totals)
    : options_(options),
      data_(Now(data)),
      weight_(std::move(weight)),
      bias_(std::move(bias)),
      labels_(labels),
      narrow_labels_(Now(Cast(Stored(labels), DType::kInt32))) {
  const bool smooths = options.label_smoothing != 0;
  if (totals != nullptr) {
    const int64_t width = kRowTotals + (options.of_data ? data_->shape()[1] : 0);
    own_ = Columns(totals, 0, 1);
    sums_ = Columns(totals, 1, width);
    if (smooths) means_ = ColumnsFrom(totals, 1 + width);
    return;
  }
  // The bias comes last, as in the sweeps, so that equal classes tie exactly.
  Term own = Pick(Product(data_, MoveAxis(weight_, 0, 1)), Stored(labels));
  if (bias_ != nullptr) own = own + Take(kLossOrigin, bias_, 0, labels);
  const ExprPtr label_scores = Now(Softcapped(own.expr, options.softcap));
  own_ = Doubles(Reshape(label_scores, {labels.shape().size(), 1}));
  sums_ = Sweep(label_scores, options.ranks ? RowMode::kRanked : RowMode::kPlain);
  if (smooths) means_ = Means();
}

ExprPtr WideLoss::totals() const {
  return means_ != nullptr ? Concatenate({own_, sums_, means_}, 1) : Concatenate({own_, sums_}, 1);
}

ExprPtr WideLoss::Sweep(const ExprPtr& label_scores, RowMode mode) const {
  std::vector<ExprPtr> inputs{data_, narrow_labels_, label_scores, weight_};
  if (bias_ != nullptr) inputs.push_back(bias_);
  return Now(RowTotals(std::move(inputs), mode, options_.of_data, options_.softcap));
}

// Without a softcap they follow from the mean weight. With one they take a sweep of their own.
ExprPtr WideLoss::Means() const {
  Term scores = 0;
  Term weights = 0;
  if (options_.softcap == 0) {
    weights = Doubles(Now(Mean(weight_, {0})));
    scores = Reduce(Reduction::kSum, (Term(Doubles(data_)) * weights).expr, {1});
    if (bias_ != nullptr) scores = scores + Doubles(Now(Mean(bias_, {0})));
  } else {
    const auto classes = static_cast<double>(weight_->shape()[0]);
    const ExprPtr others =
        Sweep(Constant(data_->context(), labels_.shape(), DType::kFloat32), RowMode::kUniform);
    scores = (Term(Columns(others, kOthers, 1)) + own_) / classes;
    if (options_.of_data) weights = (ColumnsFrom(others, kRowTotals) + LabelWeights()) / classes;
  }
  if (!options_.of_data) return Now(scores.expr);
  return Now(Concatenate({scores.expr, Broadcast(weights.expr, data_->shape())}, 1));
}

Term WideLoss::Column(int64_t number) const { return Columns(sums_, number, 1); }

Term WideLoss::Denominators() const {
  return Column(kOthers) + Of(Function::kExp, own_ - Column(kLargest));
}

Term WideLoss::UnsmoothedLosses() const {
  const Term behind = Column(kLargest) - own_;
  return behind + Of(Function::kLog1p, Column(kOthers) + Of(Function::kExpm1, -behind));
}

Term WideLoss::LabelWeights() const {
  Term weights = Doubles(Take("a gradient", weight_, 0, labels_));
  if (options_.softcap == 0) return weights;
  return weights * (1 - Of(Function::kSquare, Term(own_) / options_.softcap));
}

ExprPtr WideLoss::Losses() const {
  if (means_ == nullptr) return UnsmoothedLosses().expr;
  return (UnsmoothedLosses() + (Term(own_) - Columns(means_, 0, 1)) * options_.label_smoothing)
      .expr;
}

std::vector<NDArray> WideLoss::RowFacts() const {
  const auto stored = [&](const Term& column, DType dtype) {
    return NDArray(StoredNow(Cast(Reshape(column.expr, labels_.shape()), dtype), "a metric"));
  };
  return {stored(-UnsmoothedLosses(), DType::kFloat32), stored(Column(kAhead), DType::kInt64),
          stored(Column(kBest), DType::kInt64)};
}

ExprPtr WideLoss::OfData(const ExprPtr& g) const {
  const Term own = LabelWeights();
  Term sum = (ColumnsFrom(sums_, kRowTotals) - own * Column(kOthers)) * (Term(g) / Denominators());
  if (means_ != nullptr)
    sum = sum + (own - ColumnsFrom(means_, 1)) * (Term(g) * options_.label_smoothing);
  return Now(Cast(sum.expr, data_->dtype()));
}

ExprPtr WideLoss::OfLayer(const ExprPtr& g) const {
  const double smoothing = options_.label_smoothing;
  const Term scales = Term(g) / Denominators();
  const Term floors = Term(g) * (smoothing / static_cast<double>(weight_->shape()[0]));
  Term of_labels = -scales * Column(kOthers);
  if (smoothing != 0) of_labels = of_labels + (Term(g) * smoothing - floors);
  const ExprPtr terms =
      Concatenate({Column(kLargest).expr, scales.expr, floors.expr, of_labels.expr}, 1);
  const ExprPtr bound =
      data_->dtype() == DType::kFloat16
          ? Now(Cast(Reshape(Reduce(Reduction::kMax, Of(Function::kAbs, g).expr, {0}), {1}),
                     DType::kFloat32))
          : Constant(data_->context(), {1}, DType::kFloat32);
  std::vector<ExprPtr> inputs{data_, narrow_labels_, Now(Cast(terms, DType::kFloat32)), bound,
                              weight_};
  if (bias_ != nullptr) inputs.push_back(bias_);
  return ClassGradient(std::move(inputs), options_.softcap);
}

}  // namespace mxpool
