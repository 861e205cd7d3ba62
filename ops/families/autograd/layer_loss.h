// Recording the cross-entropy of a layer as a WideLoss.
#pragma once

#include "ops/families/autograd/tape.h"
#include "ops/families/autograd/wide_loss.h"

namespace mxpool {

// A layer's data and weight, and perhaps its bias.
struct Layer {
  Arrays arrays;
  bool by_columns = true;  // the weight is (classes, depth)

  int64_t classes() const { return arrays[1].shape()[by_columns ? 0 : 1]; }
  int64_t depth() const { return arrays[1].shape()[by_columns ? 1 : 0]; }
  // What the data and the weight are multiplied in. The bias has its ComputeType.
  DType dtype() const;
  // On the layer's device. The weight is (classes, depth).
  ExprPtr data(int64_t rows) const;
  ExprPtr weight() const;
  ExprPtr bias() const;
};

// Labels as a column of checked indices, and a float64 column that is 0 for each ignored label and
// 1 for the others.
struct Labels {
  Labels(const char* name, const NDArray& given, int64_t classes, std::optional<double> ignored,
         Context context);

  DenseArray ids;
  ExprPtr counts;
};

// `output` computes the result from the losses, and `scales` the losses' gradient from the
// result's. Losses and gradients are float64 columns.
NDArray RecordLoss(const char* name, const Layer& layer, const DenseArray& ids,
                   const std::function<NDArray(const Term&)>& output,
                   const std::function<Term(const Term&)>& scales, LossOptions options = {});

}  // namespace mxpool
