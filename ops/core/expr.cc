#include "ops/core/expr.h"

#include <utility>

#include "ops/core/copy.h"

namespace mxpool {
namespace {

class StoredExpr final : public Expr {
 public:
  explicit StoredExpr(DenseArray array)
      : Expr("copy", array.context(), array.shape(), array.dtype(), {},
             array.buffer()->is_external()),
        array_(std::move(array)) {}

  Scratch Needs(const Region& /*region*/) const override { return {}; }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Gather(workspace.stream(), dtype(), array_.data(), shape(), region, out);
  }

  const std::byte* InPlace(const Region& region) const override {
    const std::optional<int64_t> offset = ContiguousOffset(shape(), region);
    return offset ? array_.data() + *offset * SizeOf(dtype()) : nullptr;
  }

 private:
  DenseArray array_;
};

}  // namespace

Expr::Expr(const char* name, Context context, const Shape& shape, DType dtype,
           std::initializer_list<const Expr*> inputs, bool external)
    : name_(name), context_(context), shape_(shape), dtype_(dtype), reads_external_(external) {
  for (const Expr* input : inputs) {
    depth_ = std::max(depth_, input->depth_ + 1);
    reads_external_ = reads_external_ || input->reads_external_;
  }
  if (depth_ > kMaxDepth) {
    throw InvalidArgument(
        Concat("a lazy result can be at most ", kMaxDepth,
               " operators deep; materialize() a slice of it, and go on from that"));
  }
}

ExprPtr Stored(DenseArray array) { return std::make_shared<StoredExpr>(std::move(array)); }

}  // namespace mxpool
