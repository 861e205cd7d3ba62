#include "ops/families/search/unit_rows.h"

#include "ops/engine/plan/by_lines.h"

namespace mxpool {
namespace {

class UnitRowsExpr final : public ByLines<UnitRowsOp> {
 public:
  UnitRowsExpr(const NodeSpec& node, UnitRowsOp op) : ByLines(node, op, 0b10) {}

 private:
  Scratch NeedsOfLines(const Region& lines, Survey& survey) const override {
    return survey.ToRead(input(), lines);
  }

  void WriteLines(const Region& lines, std::byte* out, Workspace workspace) const override {
    const UnitRowsTask task{input().dtype(), Read(input(), lines, workspace), lines[0].count,
                            lines[1].count, reinterpret_cast<float*>(out)};
    if constexpr (kWithCuda) {
      if (workspace.stream().on_gpu()) return UnitRowsOnGpu(workspace.stream(), task);
    }
    UnitRowsOnCpu(task);
  }
};

}  // namespace

const Kind UnitRowsOp::kKind = Register<UnitRowsExpr>("unit_rows", "search");

ExprPtr UnitRows(const ExprPtr& matrix) {
  return MakeExpr<UnitRowsExpr>({matrix->context(), matrix->shape(), DType::kFloat32, {matrix}});
}

}  // namespace mxpool
