#include "ops/families/shape/transpose.h"

#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

Shape Permuted(const Shape& shape, const Dims& order) {
  Dims dims;
  for (const int64_t axis : order) dims.push_back(shape[static_cast<int>(axis)]);
  return Shape(dims);
}

class TransposeExpr final : public Primitive<TransposeOp> {
 public:
  using Primitive::Primitive;

  // Even a stored input is cut into tiles, since the strided walk needs its values in cache.
  Scratch Needs(const Region& region, Survey& survey) const override {
    if (shortcut_ != nullptr) return shortcut_->Needs(region, survey);
    return Scratch::Local(BytesOf(region)) + survey.ToEvaluate(input(), InInput(region));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    if (shortcut_ != nullptr) return shortcut_->Write(region, out, workspace);
    const Region source = InInput(region);
    const Dims strides = ShapeOf(source).Strides();
    Region walks;
    for (int i = 0; i < region.size(); ++i)
      walks.push_back({0, strides[op().order[i]], region[i].count});
    GatherStrided(workspace.stream(), dtype(), Read(input(), source, workspace), walks, out);
  }

 private:
  Region InInput(const Region& region) const {
    Region source = region;
    for (int i = 0; i < region.size(); ++i) source[op().order[i]] = region[i];
    return source;
  }

  ExprPtr shortcut_ = input().Transposed(op().order);
};

}  // namespace

const Kind TransposeOp::kKind = Register<TransposeExpr>("transpose", "transpose");

ExprPtr Transpose(const ExprPtr& input, const Dims& order) {
  if (const auto* inner = input->As<TransposeOp>()) {
    Dims both;
    for (const int64_t axis : order) both.push_back(inner->order[axis]);
    return Transpose(input->inputs()[0], both);
  }
  if (std::is_sorted(order.begin(), order.end())) return input;
  return MakeExpr<TransposeExpr>(
      {input->context(), Permuted(input->shape(), order), input->dtype(), {input}}, {order});
}

ExprPtr MoveAxis(const ExprPtr& input, int from, int to) {
  Dims order;
  for (int axis = 0, next = 0; axis < input->shape().rank(); ++axis) {
    if (next == from) ++next;
    order.push_back(axis == to ? from : next++);
  }
  return Transpose(input, order);
}

ExprPtr Untransposed(const Expr& expr) {
  const auto* transpose = expr.As<TransposeOp>();
  for (int axis = 0; transpose != nullptr && axis < expr.shape().rank() - 2; ++axis) {
    if (transpose->order[axis] != axis) return nullptr;
  }
  return transpose != nullptr ? expr.inputs()[0] : nullptr;
}

}  // namespace mxpool
