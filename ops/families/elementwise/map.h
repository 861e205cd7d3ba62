// Elementwise arithmetic. Operands are on one device and of one dtype, which the result has too.
#pragma once

#include <optional>

#include "ops/engine/expr/primitive.h"
#include "ops/families/elementwise/map_kernel.h"

namespace mxpool {

// The operands are the node's inputs in order. `scalar` stands in for each operand that has no
// input.
struct MapOp {
  static const Kind kKind;
  Function function;
  Number scalar;
  bool scalar_first;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("function", function);
    visit("scalar", scalar);
    visit("scalar_first", scalar_first);
  }
};

MXPOOL_API ExprPtr Map(Function function, const ExprPtr& a, Number b = {});
MXPOOL_API ExprPtr Map(Function function, Number a, const ExprPtr& b);
// Broadcasts as NumPy does.
MXPOOL_API ExprPtr Map(Function function, const ExprPtr& a, const ExprPtr& b);

// A lazy array of one value.
MXPOOL_API ExprPtr Constant(Context context, const Shape& shape, DType dtype, Number value = {});

// If `expr` is a map of one input, with any scalar as its second operand, returns its function.
std::optional<Function> UnaryFunctionOf(const Expr& expr);

// How `expr` changes as its one input grows, if it is a map of floats. This is the table's Trend
// with the scalar taken into account, so it is kRises, kFalls or kRisesFromZero. Any other node
// gives kNone.
Trend TrendOf(const Expr& expr);

// `dtype` must be a ComputeType.
inline void Fill(Stream& stream, DType dtype, Number value, std::byte* out, int64_t count) {
  RunMap(stream, {Function::kMaximum, dtype, nullptr, nullptr, value, out, count});
}

}  // namespace mxpool
