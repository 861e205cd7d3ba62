#include "ops/engine/expr/placeholder.h"

#include "storage/base/error.h"

namespace mxpool {
namespace {

class PlaceholderExpr final : public Primitive<PlaceholderOp> {
 public:
  PlaceholderExpr(const NodeSpec& node, PlaceholderOp op) : Primitive(node, op) {
    mutable_bulk().abstract = true;
  }

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }

  void Write(const Region& /*region*/, std::byte* /*out*/, Workspace /*workspace*/) const override {
    throw Unsupported(origin());
  }
};

}  // namespace

const Kind PlaceholderOp::kKind = Register<PlaceholderExpr>("placeholder", "inference");

ExprPtr Placeholder(const Shape& shape, DType dtype) {
  return MakeExpr<PlaceholderExpr>(
      {Context::Cpu(),
       shape,
       dtype,
       {},
       "an operator that reads values at the call has no rule for its shapes"});
}

ExprPtr PlaceholderFor(const Expr& expr, const char* error) {
  return MakeExpr<PlaceholderExpr>({expr.context(), expr.shape(), expr.dtype(), {}, error});
}

}  // namespace mxpool
