// The cross-entropy of a softmax over a layer's classes, with its gradients, in four products that
// hold neither the scores nor their gradient (ops/families/loss/loss_kernel.h).
#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/loss/loss_kernel.h"

namespace mxpool {

struct LossOptions {
  double label_smoothing = 0;  // this share of each target is spread evenly over all classes
  double softcap = 0;          // 0 for none
  bool ranks = false;          // whether RowFacts will be called
  bool of_data = true;         // whether OfData will be. It costs the first sweep a product
};

// As Softcap does it in the sweeps.
ExprPtr Softcapped(const ExprPtr& scores, double limit);

class MXPOOL_API WideLoss {
 public:
  static bool Suits(const Shape& data, const Shape& weight, DType dtype);

  // Runs the first sweep. All inputs are on one device. `data` is (rows, depth) and `weight` is
  // (classes, depth), both in float32 or the same float of 16 bits. `bias` is float32 (classes) or
  // null, and `labels` are resolved ids. The `totals` of an earlier instance over the same inputs
  // take the sweep's place.
  WideLoss(const ExprPtr& data, ExprPtr weight, ExprPtr bias, const DenseArray& labels,
           const LossOptions& options, const ExprPtr& totals = nullptr);

  // What the loss and its gradients need of the classes, side by side: float64, with a row for each
  // row.
  ExprPtr totals() const;

  // Each row's loss, as a float64 column.
  ExprPtr Losses() const;
  // For each row: its label's log-probability, its label's rank, and its best class.
  std::vector<NDArray> RowFacts() const;

  // The gradient of the data. Here and in OfLayer, `g` is the gradient of the losses, as a float64
  // column.
  ExprPtr OfData(const ExprPtr& g) const;
  // The gradients of the weight and the bias, as a lazy ClassGradient, which reads the weight.
  ExprPtr OfLayer(const ExprPtr& g) const;

 private:
  ExprPtr Sweep(const ExprPtr& label_scores, RowMode mode) const;
  ExprPtr Means() const;
  Term Column(int64_t number) const;
  Term Denominators() const;
  Term UnsmoothedLosses() const;
  // The labels' weights, each times the softcap's slope at its score.
  Term LabelWeights() const;

  LossOptions options_;
  ExprPtr data_, weight_, bias_;
  DenseArray labels_;
  ExprPtr narrow_labels_;
  // The float64 parts of totals(): the labels' capped scores, the RowTotals and, for smoothing, the
  // means over all classes of the capped scores and of the weights times their slopes.
  ExprPtr own_, sums_, means_;
};

}  // namespace mxpool
