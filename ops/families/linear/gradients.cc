#include "ops/families/autograd/rules.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/convert/skip_zeros.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"

namespace mxpool {
namespace {

ExprPtr SwapLast(const ExprPtr& a) {
  return MoveAxis(a, a->shape().rank() - 1, a->shape().rank() - 2);
}

ExprPtr AsRows(const ExprPtr& a) {
  return Reshape(a, {a->shape().size() / a->shape().back(), a->shape().back()});
}

// The gradient of w in dot(csr, w): only the rows that the csr array's columns name.
Gradient TransposedTimes(const SparseForm& csr, const ExprPtr& g) {
  const IndexList starts(*csr.indptr);
  const IndexList sources(csr.indices.shape().size(), kGradientOrigin);
  for (int64_t row = 0; row + 1 < starts.size(); ++row)
    std::fill(sources.begin() + starts[row], sources.begin() + starts[row + 1], row);
  Gradient sums = SumByRow(IndexList(csr.indices), g, &sources, csr.values);
  sums.is_sparse = true;
  return sums;
}

Gradient OfProduct(const Site& step) {
  const ExprPtr& left = step.node.inputs()[0];
  const ExprPtr& right = step.node.inputs()[1];
  const bool by_columns = step.node.As<ProductOp>()->by_columns;
  const auto multiply = [](const ExprPtr& a, const ExprPtr& b) {
    const ExprPtr product = Product(a, b);
    return MayBeSparse(*a) || MayBeSparse(*b) ? SkipZeros(product) : product;
  };
  // A product that was rounded to its operands' 16 bits has a gradient in those bits.
  const bool is_widened = step.g->Is<CastOp>() && step.g->input().dtype() == left->dtype();
  const ExprPtr& sent = is_widened ? step.g->inputs()[0] : step.g;
  if (step.number == 0) return multiply(sent, by_columns ? right : SwapLast(right));
  if (step.number == 2) return Reduce(Reduction::kSum, AsRows(step.g), {0});
  const bool is_batch = right->shape().rank() > 2;
  const ExprPtr rows = is_batch ? left : AsRows(left);
  const ExprPtr g = is_batch ? sent : AsRows(sent);
  const auto form = !is_batch && MayBeSparse(*rows) ? SparseFormOf(rows) : std::nullopt;
  if (form && form->is_csr() && !form->transposed)
    return AlongAxis(TransposedTimes(*form, AsRows(step.g)), right, by_columns ? 1 : 0);
  return by_columns ? multiply(SwapLast(g), rows) : multiply(SwapLast(rows), g);
}

const GradientRule kLinearGradients[] = {
    {ProductOp::kKind, OfProduct},
};

}  // namespace
}  // namespace mxpool
