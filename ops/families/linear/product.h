#pragma once

#include "ops/engine/expr/primitive.h"
#include "ops/families/linear/product_kernel.h"

namespace mxpool {

// Its inputs are the left operand, the right one, and perhaps the bias.
struct ProductOp {
  static const Kind kKind;
  bool by_columns;  // the right operand is (..., columns, depth), as a layer's weight is

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("by_columns", by_columns);
  }
};

// Floats of 16 bits are multiplied as they are if both operands have the same dtype.
inline DType OperandType(DType left, DType right) {
  return left == right ? left : ComputeType(Promote(left, right));
}

// `left` is (..., depth). `right` is (depth, columns), or a batch of such matrices whose leading
// axes are all of the left's but the last two. `bias` is (columns), or null. All are floats, on one
// device. The operands meet in their OperandType, and the result has its ComputeType.
MXPOOL_API ExprPtr Product(const ExprPtr& left, const ExprPtr& right,
                           const ExprPtr& bias = nullptr);

// Whether `expr` is a product that a bias could be folded into with no change to its bits.
bool TakesBiasExactly(const Expr& expr);

// For a consumer that takes a product's results straight from the registers.
class FusedProduct {
 public:
  // Whether `expr` is a float32 product with one right operand, and shallow enough for its device.
  static bool Suits(const Expr& expr);
  static Scratch Needs(const Expr& product, const Region& region, Survey& survey);
  // Reads the operands of a region, whose columns are consecutive.
  static ProductTask Task(const Expr& product, const Region& region, Workspace& workspace);
};

}  // namespace mxpool
