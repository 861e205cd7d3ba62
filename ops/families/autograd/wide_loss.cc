#include "ops/families/autograd/wide_loss.h"

#include "ops/families/autograd/gradient.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/product.h"
#include "ops/families/loss/class_gradient.h"
#include "ops/families/loss/loss_kernel.h"
#include "ops/families/loss/row_totals.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

ExprPtr Now(const ExprPtr& expr) { return Stored(StoredNow(expr, "linear_cross_entropy")); }

ExprPtr Columns(const ExprPtr& matrix, int64_t first, int64_t count) {
  return Slice(matrix, {Axis::Whole(matrix->shape()[0]), {first, 1, count}});
}

}  // namespace

bool WideLoss::Suits(const Shape& data, const Shape& weight, DType dtype) {
  return ComputeType(dtype) == DType::kFloat32 && data.size() > 0 && weight[0] <= INT32_MAX;
}

WideLoss::WideLoss(const ExprPtr& data, ExprPtr weight, ExprPtr bias, const DenseArray& labels,
                   const ExprPtr& totals)
    : data_(Now(data)),
      weight_(std::move(weight)),
      bias_(std::move(bias)),
      labels_(labels),
      narrow_labels_(Now(Cast(Stored(labels), DType::kInt32))),
      label_scores_(Now(Pick(Product(data_, MoveAxis(weight_, 0, 1), bias_), Stored(labels)))) {
  std::vector<ExprPtr> inputs{data_, narrow_labels_, label_scores_, weight_};
  if (bias_ != nullptr) inputs.push_back(bias_);
  totals_ = Now(totals != nullptr ? totals : RowTotals(std::move(inputs)));
}

Term WideLoss::Column(int64_t number) const {
  return Columns(totals_, data_->shape()[1] + number, 1);
}

Term WideLoss::Denominators() const {
  const Term own = Cast(Reshape(label_scores_, {labels_.shape().size(), 1}), DType::kFloat64);
  return Column(kOthers) + Of(Function::kExp, own - Column(kLargest));
}

ExprPtr WideLoss::Losses() const {
  const Term own = Cast(Reshape(label_scores_, {labels_.shape().size(), 1}), DType::kFloat64);
  const Term behind = Column(kLargest) - own;
  return (behind + Of(Function::kLog1p, Column(kOthers) + Of(Function::kExpm1, -behind))).expr;
}

std::vector<NDArray> WideLoss::RowFacts() const {
  const auto stored = [&](const Term& column, DType dtype) {
    return NDArray(StoredNow(Cast(Reshape(column.expr, labels_.shape()), dtype), "a metric"));
  };
  return {stored(-Term(Losses()), DType::kFloat32), stored(Column(kAhead), DType::kInt64),
          stored(Column(kBest), DType::kInt64)};
}

ExprPtr WideLoss::OfData(const ExprPtr& g) const {
  const Term own = Cast(Take("a gradient", weight_, 0, labels_), DType::kFloat64);
  const Term others = Columns(totals_, 0, data_->shape()[1]);
  return Now(
      Cast(((others - own * Column(kOthers)) * (Term(g) / Denominators())).expr, DType::kFloat32));
}

std::pair<ExprPtr, ExprPtr> WideLoss::OfLayer(const ExprPtr& g) const {
  const Term scales = Term(g) / Denominators();
  const ExprPtr terms =
      Concatenate({Column(kLargest).expr, scales.expr, (-scales * Column(kOthers)).expr}, 0);
  std::vector<ExprPtr> inputs{data_, Now(MoveAxis(data_, 0, 1)), narrow_labels_,
                              Now(Cast(terms, DType::kFloat32)), weight_};
  if (bias_ != nullptr) inputs.push_back(bias_);
  const ExprPtr both = Settled(ClassGradient(std::move(inputs)), Use::kReadAgain);
  const int64_t depth = data_->shape()[1];
  return {Columns(both, 0, depth), Reshape(Columns(both, depth, 1), {both->shape()[0]})};
}

}  // namespace mxpool
