#include "ops/families/sparse/csr_expr.h"

#include <algorithm>

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/sparse/csr_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {

const Kind CsrOp::kKind = Register<CsrExpr>("csr", "tostype");

CsrExpr::CsrExpr(const NodeSpec& node, CsrOp op)
    : Primitive(node, op),
      parts_{shape(), StoredInput(*this, 0), StoredInput(*this, 1), StoredInput(*this, 2)},
      host_indptr_(context().is_gpu() ? Materialize(inputs()[2], Context::Cpu()) : parts_.indptr) {
  for (int64_t row = 0; row < shape()[0]; ++row) {
    longest_row_ = std::max(longest_row_, host_indptr()[row + 1] - host_indptr()[row]);
  }
}

void CsrExpr::Write(const Region& region, std::byte* out, Workspace workspace) const {
  const DensifyCsr densify{parts_.values.data(),
                           parts_.indices.data_as<int64_t>(),
                           parts_.indptr.data_as<int64_t>(),
                           region[0],
                           region[1],
                           out,
                           dtype()};
  ForEach(workspace.stream(), region[0].count * densify.runs(), densify, DensifyCsr::kRun);
}

ExprPtr MakeCsrExpr(const CsrArray& parts) {
  return MakeExpr<CsrExpr>({parts.values.context(),
                            parts.shape,
                            parts.values.dtype(),
                            {Stored(parts.values), Stored(parts.indices), Stored(parts.indptr)}});
}

const CsrExpr& AsCsr(const Expr& expr) {
  CHECK(expr.Is<CsrOp>()) << expr.kind().name();
  return static_cast<const CsrExpr&>(expr);
}

}  // namespace mxpool
