#include "ops/families/elementwise/cast.h"

#include <utility>

#include "ops/families/elementwise/chain.h"
#include "ops/families/elementwise/map.h"

namespace mxpool {
namespace {

class CastExpr final : public Primitive<CastOp> {
 public:
  using Primitive::Primitive;

  Scratch Needs(const Region& region, Survey& survey) const override {
    return Chain::Needs(*this, Chain::Top::kComputed, region, survey);
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Chain(*this, Chain::Top::kComputed, workspace.readers()).Write(region, out, workspace);
  }

  std::optional<FloatLines> AsLines() const override {
    return dtype() == DType::kFloat32 ? input().AsLines() : std::nullopt;
  }

  void MarkZeroRows(int64_t* rows, int64_t count) const override {
    input().MarkZeroRows(rows, count);
  }
};

}  // namespace

const Kind CastOp::kKind = Register<CastExpr>("cast", "astype");

ExprPtr Cast(ExprPtr input, DType dtype) {
  if (input->dtype() == dtype) return input;
  // A test's kernel gives 0 or 1 as numbers, so arithmetic on a mask need not pass through bools.
  const MapOp* map = input->Is<CastOp>() ? input->input().As<MapOp>() : nullptr;
  if (map != nullptr && RowOf(map->function).domain == Domain::kTest)
    return Cast(input->inputs()[0], dtype);
  return MakeExpr<CastExpr>({input->context(), input->shape(), dtype, {input}});
}

}  // namespace mxpool
