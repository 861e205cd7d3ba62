#pragma once

#include <optional>
#include <vector>

#include "ops/engine/expr/primitive.h"
#include "ops/engine/plan/planner.h"

namespace mxpool {

// The second sweep (loss_kernel.h): the gradient of a layer, as float32 (classes, depth + 1) with
// the bias last. Its inputs are the data, int32 labels, the RowTerms as (rows, 4), ClassSweep's
// `bound`, the weight and perhaps the bias. A class's gradient reads only that class's row of the
// weight and entry of the bias.
struct ClassGradientOp {
  static const Kind kKind;
  static constexpr size_t kWeight = 4;
  Number softcap;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("softcap", softcap);
  }
};

ExprPtr ClassGradient(std::vector<ExprPtr> inputs, double softcap);

// The nodes of `expr` that are ClassGradientOps.
std::vector<ExprPtr> ClassGradientsIn(const ExprPtr& expr);

// The two parts of a ClassGradient, or of its stored values. Each is a slice.
enum class LayerArray { kWeight, kBias };
ExprPtr PartOf(const ExprPtr& gradient, LayerArray array);
// Which part `expr` is, if it is one.
std::optional<LayerArray> AsPart(const Expr& expr);

// For consumers that take both parts from one sweep, each as a plain array.
class BothParts {
 public:
  // `tile` counts the units that the sweep takes together, so that tiles waste none.
  static Shape Units(const Expr& gradient);
  static Axis ClassesIn(const Expr& gradient, const Axis& tile);
  static int64_t LargestTile(const Expr& gradient);

  static Scratch Needs(const Expr& gradient, const Axis& classes, Survey& survey);
  // Either output may be null.
  static void Write(const Expr& gradient, const Axis& classes, float* of_weight, float* of_bias,
                    Workspace workspace);
  // Fills arrays of any float dtype, on the gradient's device.
  MXPOOL_API static void Store(const Expr& gradient, const std::optional<DenseArray>& of_weight,
                               const std::optional<DenseArray>& of_bias);
};

}  // namespace mxpool
