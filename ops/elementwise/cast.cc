#include "ops/elementwise/cast.h"

#include <utility>

#include "ops/core/planner.h"
#include "ops/elementwise/cast_kernel.h"

namespace mxpool {
namespace {

class CastExpr final : public Expr {
 public:
  CastExpr(ExprPtr input, DType dtype)
      : Expr("astype", input->context(), input->shape(), dtype, {input.get()}),
        input_(std::move(input)) {}

  Scratch Needs(const Region& region) const override { return NeedsToRead(*input_, region); }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const CastTask task{Read(*input_, region, workspace), out, SizeOf(region), input_->dtype(),
                        dtype()};
    if constexpr (kWithCuda) {
      if (workspace.stream().on_gpu()) return CastOnGpu(workspace.stream(), task);
    }
    CastOnCpu(task);
  }

  void MarkZeroRows(int64_t* rows, int64_t count) const override {
    input_->MarkZeroRows(rows, count);
  }

 private:
  ExprPtr input_;
};

}  // namespace

ExprPtr Cast(ExprPtr input, DType dtype) {
  if (input->dtype() == dtype) return input;
  return std::make_shared<CastExpr>(std::move(input), dtype);
}

}  // namespace mxpool
