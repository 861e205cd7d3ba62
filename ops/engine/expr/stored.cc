#include "ops/engine/expr/stored.h"

#include <utility>

#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

class StoredExpr final : public Primitive<StoredOp> {
 public:
  StoredExpr(const NodeSpec& node, StoredOp stored) : Primitive(node, std::move(stored)) {
    mutable_bulk().held_bytes = static_cast<double>(bytes());
    mutable_bulk().largest_held = bytes();
    mutable_bulk().external = op().array.buffer()->is_external();
    if (const MappedFile* file = op().array.buffer()->file())
      mutable_bulk().files = std::make_shared<std::vector<const MappedFile*>>(1, file);
  }

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Gather(workspace.stream(), dtype(), op().array.data(), shape(), region, out);
  }

  const std::byte* InPlace(const Region& region) const override {
    const DenseArray& array = op().array;
    const std::optional<int64_t> offset = ContiguousOffset(shape(), region);
    return offset && array.is_aligned() ? array.data() + *offset * SizeOf(dtype()) : nullptr;
  }

  std::optional<FloatLines> AsLines() const override {
    const std::optional<FloatFormat> format = LineFormatOf(dtype());
    if (context().is_gpu() || shape().rank() != 2 || !format) return std::nullopt;
    return FloatLines{op().array.data(), *format, shape()[1]};
  }
};

}  // namespace

const Kind StoredOp::kKind = Register<StoredExpr>("stored", "copy");

ExprPtr Stored(DenseArray array) {
  const NodeSpec node{array.context(), array.shape(), array.dtype(), {}};
  return MakeExpr<StoredExpr>(node, {std::move(array)});
}

const DenseArray* StoredArray(const Expr& expr) {
  const auto* stored = expr.As<StoredOp>();
  return stored != nullptr ? &stored->array : nullptr;
}

const DenseArray& StoredInput(const Expr& expr, size_t number) {
  const DenseArray* array = StoredArray(*expr.inputs().at(number));
  CHECK(array != nullptr) << expr.kind().name() << ", input " << number;
  return *array;
}

}  // namespace mxpool
