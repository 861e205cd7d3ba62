#include "ops/shape/broadcast.h"

#include <utility>

#include "ops/core/copy.h"
#include "ops/core/planner.h"
#include "ops/shape/reshape.h"

namespace mxpool {
namespace {

class BroadcastExpr final : public Expr {
 public:
  BroadcastExpr(ExprPtr input, const Shape& shape)
      : Expr("broadcast", input->context(), shape, input->dtype(), {input.get()}),
        input_(std::move(input)) {}

  Scratch Needs(const Region& region) const override {
    return NeedsToRead(*input_, InInput(region));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Region source = InInput(region);
    Region repeated;
    for (int i = 0; i < region.size(); ++i) {
      repeated.push_back({0, input_->shape()[i] == 1 ? 0 : 1, region[i].count});
    }
    const std::byte* values = Read(*input_, source, workspace);
    Gather(workspace.stream(), dtype(), values, ShapeOf(source), repeated, out);
  }

 private:
  Region InInput(Region region) const {
    for (int i = 0; i < region.size(); ++i) {
      if (input_->shape()[i] == 1) region[i] = Axis::Whole(1);
    }
    return region;
  }

  ExprPtr input_;
};

}  // namespace

ExprPtr Broadcast(ExprPtr input, const Shape& shape) {
  const Shape& from = input->shape();
  const int added = shape.rank() - from.rank();
  Dims aligned;
  for (int i = 0; i < shape.rank(); ++i) aligned.push_back(i < added ? 1 : from[i - added]);
  for (int i = 0; i < from.rank(); ++i) {
    if (from[i] != 1 && (i + added < 0 || from[i] != shape[i + added])) {
      throw InvalidArgument(Concat("cannot broadcast shape ", from, " to ", shape));
    }
  }
  input = Reshape(std::move(input), Shape(aligned));
  if (input->shape() == shape) return input;
  return std::make_shared<BroadcastExpr>(std::move(input), shape);
}

}  // namespace mxpool
