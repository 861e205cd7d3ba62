// The cross-entropy of a softmax over a layer's classes, with its gradients, in four products that
// hold neither the scores nor their gradient (ops/families/loss/loss_kernel.h).
#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/elementwise/term.h"

namespace mxpool {

class MXPOOL_API WideLoss {
 public:
  static bool Suits(const Shape& data, const Shape& weight, DType dtype);

  // Runs the first sweep. All inputs are on one device. `data` is float32 (rows, depth), `weight`
  // is (classes, depth), `bias` is (classes) or null, and `labels` are resolved ids. The
  // `totals` of an earlier instance over the same inputs take the sweep's place.
  WideLoss(const ExprPtr& data, ExprPtr weight, ExprPtr bias, const DenseArray& labels,
           const ExprPtr& totals = nullptr);

  const ExprPtr& totals() const { return totals_; }

  // Each row's loss, as a float64 column.
  ExprPtr Losses() const;
  // For each row: its label's log-probability, its label's rank, and its best class.
  std::vector<NDArray> RowFacts() const;

  // The gradient of the data. Here and in OfLayer, `g` is the gradient of the losses, as a float64
  // column.
  ExprPtr OfData(const ExprPtr& g) const;
  // The gradients of the weight and the bias. Large ones are lazy, and then read the weight.
  std::pair<ExprPtr, ExprPtr> OfLayer(const ExprPtr& g) const;

 private:
  Term Column(int64_t number) const;
  Term Denominators() const;

  ExprPtr data_, weight_, bias_;
  DenseArray labels_;
  ExprPtr narrow_labels_, label_scores_, totals_;
};

}  // namespace mxpool
