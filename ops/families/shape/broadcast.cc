#include "ops/families/shape/broadcast.h"

#include <utility>

#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {
namespace {

class BroadcastExpr final : public Primitive<BroadcastOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    return survey.ToReread(input(), InInput(region));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Region source = InInput(region);
    const std::byte* values = Read(input(), source, workspace);
    Repeat(workspace.stream(), dtype(), values, ShapeOf(source), ShapeOf(region), out);
  }

 private:
  Region InInput(const Region& region) const { return OnceOnUnitAxes(input().shape(), region); }
};

}  // namespace

const Kind BroadcastOp::kKind = Register<BroadcastExpr>("broadcast", "broadcast");

ExprPtr Broadcast(ExprPtr input, const Shape& shape) {
  const Shape& from = input->shape();
  if (from == shape) return input;
  const int added = shape.rank() - from.rank();
  Dims aligned;
  for (int i = 0; i < shape.rank(); ++i) aligned.push_back(i < added ? 1 : from[i - added]);
  for (int i = 0; i < from.rank(); ++i) {
    if (from[i] != 1 && (i + added < 0 || from[i] != shape[i + added])) {
      throw InvalidArgument(StrCat("cannot broadcast shape ", from, " to ", shape));
    }
  }
  input = Reshape(std::move(input), Shape(aligned));
  if (input->shape() == shape) return input;
  return MakeExpr<BroadcastExpr>({input->context(), shape, input->dtype(), {input}});
}

Shape BroadcastShape(const Shape& a, const Shape& b) {
  const Shape& longer = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  Dims dims(longer.begin(), longer.end());
  for (int i = 0; i < shorter.rank(); ++i) {
    int64_t& dim = dims[i + longer.rank() - shorter.rank()];
    if (dim == 1) dim = shorter[i];
    if (shorter[i] != 1 && shorter[i] != dim) {
      throw InvalidArgument(StrCat("shapes ", a, " and ", b, " do not broadcast together"));
    }
  }
  return Shape(dims);
}

}  // namespace mxpool
