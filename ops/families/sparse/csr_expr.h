#pragma once

#include <vector>

#include "ops/engine/expr/primitive.h"
#include "storage/array/sparse_arrays.h"

namespace mxpool {

// The dense form of a csr array. Its inputs are the stored values, indices and indptr.
struct CsrOp : NoSettings {
  static const Kind kKind;
};

class CsrExpr final : public Primitive<CsrOp> {
 public:
  CsrExpr(const NodeSpec& node, CsrOp op);

  const CsrArray& parts() const { return parts_; }
  const int64_t* host_indptr() const { return host_indptr_.data_as<int64_t>(); }
  int64_t longest_row() const { return longest_row_; }

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }
  void Write(const Region& region, std::byte* out, Workspace workspace) const override;

 private:
  CsrArray parts_;
  DenseArray host_indptr_;
  int64_t longest_row_ = 0;
};

// The parts must be valid.
ExprPtr MakeCsrExpr(const CsrArray& parts);
// `expr` must be a CsrOp.
const CsrExpr& AsCsr(const Expr& expr);

}  // namespace mxpool
