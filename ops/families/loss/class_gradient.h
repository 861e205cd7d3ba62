#pragma once

#include <vector>

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// The second sweep (loss_kernel.h): the gradient of a layer, as (classes, depth + 1) with the bias
// last. Its inputs are stored data, its transpose, labels and the rows' three terms (ClassSweep's
// shifts, scales and of_labels), and then the weight and perhaps the bias. A class's gradient reads
// only that class's row of the weight and entry of the bias.
struct ClassGradientOp : NoSettings {
  static const Kind kKind;
  static constexpr size_t kWeight = 4;
};

ExprPtr ClassGradient(std::vector<ExprPtr> inputs);

// The nodes of `expr` that are ClassGradientOps.
std::vector<ExprPtr> ClassGradientsIn(const ExprPtr& expr);

}  // namespace mxpool
