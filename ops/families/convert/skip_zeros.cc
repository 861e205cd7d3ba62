#include "ops/families/convert/skip_zeros.h"

#include <algorithm>
#include <unordered_map>

#include "ops/engine/read/consumers.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/segment_reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/spread_rows.h"

namespace mxpool {
namespace {

// The dense kernels win unless at most one element in this many is stored.
constexpr int64_t kSparseForReduction = 4;
constexpr int64_t kSparseForProduct = 32;

std::optional<SparseForm> FormIfSparse(const ExprPtr& expr, int64_t one_in) {
  std::optional<SparseForm> form = SparseFormOf(expr);
  if (form && form->values->shape().size() > expr->shape().size() / one_in) return std::nullopt;
  return form;
}

ExprPtr OverAllRows(const CompactCsr& compact, const ExprPtr& values) {
  return compact.rows ? SpreadRows(values, *compact.rows, compact.num_rows) : values;
}

// Absent lines can be skipped, because every reduction of zeros gives zero.
ExprPtr ReduceStored(const Expr& reduce) {
  const int axis = reduce.As<ReduceOp>()->axis;
  const std::optional<SparseForm> form = FormIfSparse(reduce.inputs()[0], kSparseForReduction);
  if (!form) return nullptr;
  if (form->is_csr()) {
    const CompactCsr lines = RowsOf(axis == 1 ? *form : Transposed(*form));
    const ExprPtr results =
        SegmentReduce(reduce, lines.csr.values, lines.csr.indices, lines.csr.indptr);
    return Reshape(OverAllRows(lines, results), reduce.shape());
  }
  const int64_t count = form->indices.shape().size();
  if (axis > 0) {
    return SpreadRows(Remake(reduce, reduce.shape().With(0, count), {form->values}), form->indices,
                      form->shape[0]);
  }
  const DenseArray whole =
      StoreVector<int64_t>({0, count}, DType::kInt64, reduce.context(), "a reduction");
  return Reshape(SegmentReduce(reduce, StoredValues(*form), form->indices, whole), reduce.shape());
}

ExprPtr TimesCsrInChains(const SparseForm& left, const ExprPtr& right, const ExprPtr& bias) {
  if (bias != nullptr) return CsrProduct(CsrOf(WholeCsr(left)), right, bias);
  const CompactCsr rows = RowsOf(left);
  const ExprPtr zeros = Constant(right->context(), {right->shape()[1]}, right->dtype());
  return OverAllRows(rows, CsrProduct(CsrOf(rows.csr), right, zeros));
}

ExprPtr MultiplyStored(const Expr& product) {
  std::vector<ExprPtr> in = product.inputs();
  if (in[0]->shape().rank() != 2 || in[1]->shape().rank() != 2) return nullptr;
  for (ExprPtr& operand : in) operand = Cast(operand, product.dtype());
  const bool by_columns = product.As<ProductOp>()->by_columns;
  const ExprPtr right = by_columns ? MoveAxis(in[1], 0, 1) : in[1];
  const ExprPtr bias = in.size() > 2 ? in[2] : nullptr;
  const bool is_deep = in[0]->shape()[1] > kShortCsrRow;

  if (const std::optional<SparseForm> left = FormIfSparse(in[0], kSparseForProduct)) {
    if (left->is_csr() && is_deep) return TimesCsrInChains(*left, right, bias);
    if (!left->is_csr() && bias == nullptr)
      return SpreadRows(Product(left->values, right), left->indices, left->shape[0]);
  }
  if (!is_deep || bias != nullptr) return nullptr;
  const std::optional<SparseForm> form = FormIfSparse(in[1], kSparseForProduct);
  if (!form || (by_columns && !form->is_csr())) return nullptr;
  const ExprPtr flipped =
      TimesCsrInChains(by_columns ? *form : Transposed(*form), MoveAxis(in[0], 0, 1), nullptr);
  return MoveAxis(flipped, 0, 1);
}

// Whether an absent value could meet an infinity or a NaN, which only the dense product would show.
bool ZerosMatter(const Expr& product) {
  for (const int side : {0, 1}) {
    if (!MayBeSparse(product.input(1 - side))) continue;
    if (!IsAllZeros(Map(Function::kMultiply, product.inputs()[side], Number::Of(0)))) return true;
  }
  return false;
}

class Rewriter {
 public:
  explicit Rewriter(const std::vector<ExprPtr>& done) : done_(done) {}

  ExprPtr Rewrite(const ExprPtr& expr) {
    if (expr->inputs().empty() || std::count(done_.begin(), done_.end(), expr) > 0) return expr;
    if (const auto seen = seen_.find(expr.get()); seen != seen_.end()) return seen->second;
    std::vector<ExprPtr> inputs;
    for (const ExprPtr& input : expr->inputs()) inputs.push_back(Rewrite(input));
    const ExprPtr node = inputs == expr->inputs() ? expr : expr->WithInputs(std::move(inputs));
    const ExprPtr sparse = OnStoredValues(*node);
    return seen_[expr.get()] = sparse != nullptr ? sparse : node;
  }

 private:
  static ExprPtr OnStoredValues(const Expr& node) {
    if (node.shape().size() == 0) return nullptr;
    try {
      if (node.Is<ReduceOp>()) return ReduceStored(node);
      return node.Is<ProductOp>() ? MultiplyStored(node) : nullptr;
    } catch (const OutOfMemory&) {
      if (node.Is<ProductOp>() && ZerosMatter(node)) throw;
      return nullptr;
    }
  }

  const std::vector<ExprPtr>& done_;
  std::unordered_map<const Expr*, ExprPtr> seen_;
};

}  // namespace

ExprPtr SkipZeros(const ExprPtr& expr, const std::vector<ExprPtr>& done) {
  return Rewriter(done).Rewrite(expr);
}

ExprPtr TimesCsr(const NDArray& csr, bool transposed, const ExprPtr& right) {
  const NDArray left = ToSparse(csr, StorageType::kCsr, right->dtype(), right->context());
  const std::optional<SparseForm> form = FormIfSparse(right, kSparseForReduction);
  const bool is_dense = !form || !form->is_csr();
  // Making the csr node again would fetch its indptr from a GPU.
  if (is_dense && !transposed) return CsrProduct(left, right);
  const SparseForm own = FormOf(CsrParts(left));
  CompactCsr rows = RowsOf(transposed ? Transposed(own) : own);
  if (is_dense) return OverAllRows(rows, CsrProduct(CsrOf(rows.csr), right));
  const CompactCsr other = RowsOf(*form);
  if (other.rows) {  // columns that meet the right operand's empty rows add nothing
    const IndexList used(*other.rows);
    rows.csr = CsrColumns(rows.csr, Axis::Listed(used.begin(), used.size()));
  }
  return OverAllRows(rows, CsrProduct(CsrOf(rows.csr), CsrOf(other.csr).Snapshot()));
}

}  // namespace mxpool
