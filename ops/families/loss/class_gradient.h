#pragma once

#include <array>
#include <optional>
#include <utility>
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
enum LayerArray { kOfWeight, kOfBias };
constexpr LayerArray kLayerArrays[] = {kOfWeight, kOfBias};
ExprPtr PartOf(const ExprPtr& gradient, LayerArray array);
// If `expr` is such a part, in any float dtype: which, and of what.
std::optional<std::pair<LayerArray, ExprPtr>> AsPart(const Expr& expr);

// For consumers that take both parts from one sweep, each as a plain array.
class BothParts {
 public:
  // `tile` counts the units that the sweep takes together, so that tiles waste none.
  static Shape Units(const Expr& gradient);
  static Axis ClassesIn(const Expr& gradient, const Axis& tile);
  static int64_t LargestTile(const Expr& gradient);

  // For each LayerArray: its float dtype if it is wanted, and where it goes.
  using DTypes = std::array<std::optional<DType>, 2>;
  using Places = std::array<std::byte*, 2>;

  static Scratch Needs(const Expr& gradient, const Axis& classes, const DTypes& dtypes,
                       Survey& survey);
  static void Write(const Expr& gradient, const Axis& classes, const DTypes& dtypes,
                    const Places& places, Workspace workspace);
  // Fills whole arrays on the gradient's device.
  MXPOOL_API static void Store(const Expr& gradient, const DTypes& dtypes, const Places& places);
};

}  // namespace mxpool
