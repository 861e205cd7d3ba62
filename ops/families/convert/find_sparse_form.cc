#include "ops/families/convert/find_sparse_form.h"

#include <algorithm>

#include "ops/engine/read/consumers.h"
#include "ops/engine/read/upload.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/csr_expr.h"
#include "ops/families/sparse/nonzero_rows.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_sparse_expr.h"
#include "ops/families/sparse/spread_rows.h"

namespace mxpool {
namespace {

using Form = std::optional<SparseForm>;

// A shared node is visited once for each path to it, so the number of visits is capped.
constexpr int kMostVisits = 64;

bool IsRowSparse(const Expr& expr) { return expr.Is<RowSparseOp>() || expr.Is<PatchedRowsOp>(); }

bool IsProductOfCsrs(const Expr& expr) {
  return expr.Is<CsrProductOp>() && expr.inputs().size() == 2 && expr.input(1).Is<CsrOp>();
}

// The axis along which a matrix chooses or joins whole lines of its inputs. A small lookup does not
// count, since finding the form of its table would cost more than reading it.
std::optional<int> AxisOfLines(const Expr& expr) {
  if (expr.shape().rank() != 2) return std::nullopt;
  if (const auto* joined = expr.As<ConcatenateOp>()) return joined->axis;
  const auto* take = expr.As<TakeOp>();
  if (take == nullptr || expr.input(1).shape().rank() != 1 ||
      StoredArray(expr.input(1)) == nullptr || expr.bytes() <= expr.input().bulk().largest_held) {
    return std::nullopt;
  }
  return take->axis;
}

bool Reaches(const Expr& expr, int& visits, bool only_csr = false) {
  if (--visits < 0) return false;
  if (expr.Is<CsrOp>() || IsProductOfCsrs(expr)) return true;
  if (IsRowSparse(expr) || expr.Is<SpreadRowsOp>()) return !only_csr;
  if (AxisOfLines(expr)) {
    const auto end = expr.inputs().end() - (expr.Is<TakeOp>() ? 1 : 0);
    return std::all_of(expr.inputs().begin(), end,
                       [&](const ExprPtr& in) { return Reaches(*in, visits, true); });
  }
  const bool may_keep_zeros = expr.Is<MapOp>() || expr.Is<CastOp>() || expr.Is<UploadOp>() ||
                              expr.Is<TransposeOp>() || expr.Is<ReshapeOp>() || expr.Is<SliceOp>();
  return may_keep_zeros &&
         std::any_of(expr.inputs().begin(), expr.inputs().end(),
                     [&](const ExprPtr& in) { return Reaches(*in, visits, only_csr); });
}

// A vector that contains every value that `expr` takes. It is short if `expr` is a function of a
// few stored rows.
ExprPtr ValuesTakenBy(const ExprPtr& expr) {
  if (expr->Is<ReshapeOp>() || expr->Is<TransposeOp>()) return ValuesTakenBy(expr->inputs()[0]);
  if (expr->Is<SpreadRowsOp>()) {
    const ExprPtr zero = Constant(expr->context(), {1}, expr->dtype());
    return Concatenate({ValuesTakenBy(expr->inputs()[0]), zero}, 0);
  }
  if (expr->Is<CastOp>() || (expr->Is<MapOp>() && expr->inputs().size() == 1)) {
    const ExprPtr operand = ValuesTakenBy(expr->inputs()[0]);
    return Remake(*expr, operand->shape(), {operand});
  }
  return Reshape(expr, {expr->shape().size()});
}

class Finder {
 public:
  Form Find(const ExprPtr& expr) {
    if (--visits_ < 0 || !MayBeSparse(*expr)) return std::nullopt;
    if (expr->Is<CsrOp>()) return FormOf(AsCsr(*expr).parts());
    if (IsRowSparse(*expr)) {
      const SortedRows rows = SortedRowsOf(expr);
      return SparseForm{expr->shape(), rows.values, Aligned(rows.indices), std::nullopt};
    }
    if (expr->Is<SpreadRowsOp>())
      return SparseForm{expr->shape(), expr->inputs()[0], StoredInput(*expr, 1), std::nullopt};
    if (IsProductOfCsrs(*expr))
      return FormOf(MultiplyCsrs(AsCsr(expr->input(0)).parts(), AsCsr(expr->input(1)).parts()));
    if (const std::optional<int> axis = AxisOfLines(*expr)) return OfLines(*expr, *axis);
    if (expr->inputs().size() == 2) return OfBinaryMap(*expr);

    if (expr->inputs().size() != 1) return std::nullopt;

    ExprPtr input = expr->inputs()[0];
    while (expr->Is<ReshapeOp>() && input->Is<ReshapeOp>()) input = input->inputs()[0];
    Form form = Find(input);
    if (!form) return std::nullopt;
    if (expr->Is<UploadOp>()) return OnContext(*form, expr->context());
    if (expr->Is<TransposeOp>())
      return expr->shape().rank() == 2 ? Form(Transposed(*form)) : std::nullopt;
    if (expr->Is<ReshapeOp>()) return Reshaped(*form, expr->shape());
    if (const auto* slice = expr->As<SliceOp>()) return Sliced(*form, slice->ranges);
    const ExprPtr zero = Constant(expr->context(), {1}, expr->input().dtype());
    if (expr->Is<MapOp>() && !IsAllZeros(Remake(*expr, {1}, {zero}))) return std::nullopt;
    form->values = Remake(*expr, form->values->shape(), {form->values});
    return form;
  }

 private:
  static DenseArray Aligned(const DenseArray& array) {
    return array.is_aligned() ? array : Materialize(Stored(array), array.context());
  }

  // Columns are chosen and joined as the rows of the transposes.
  Form OfLines(const Expr& expr, int axis) {
    const bool joins = expr.Is<ConcatenateOp>();
    try {
      std::vector<NDArray> parts;
      for (size_t i = 0; i < (joins ? expr.inputs().size() : 1); ++i) {
        const Form form = Find(expr.inputs()[i]);
        if (!form || !form->is_csr()) return std::nullopt;
        parts.push_back(CsrOf(WholeCsr(axis == 0 ? *form : Transposed(*form))));
      }
      const auto chosen = [&] {
        const IndexList ids(Aligned(StoredInput(expr, 1)));
        return CsrRows(parts[0], Axis::Listed(ids.begin(), ids.size()));
      };
      const SparseForm lines = FormOf(CsrParts(joins ? JoinCsr(parts, expr.context()) : chosen()));
      return axis == 0 ? lines : Transposed(lines);
    } catch (const OutOfMemory&) {
      return std::nullopt;  // a transpose can have more rows than any indptr holds
    }
  }

  Form OfBinaryMap(const Expr& map) {
    const std::vector<ExprPtr>& in = map.inputs();
    if (in[1]->Is<BroadcastOp>()) return Scaled(map, 0);
    if (in[0]->Is<BroadcastOp>()) return Scaled(map, 1);
    const Function function = map.As<MapOp>()->function;
    const bool keeps_zeros = function == Function::kAdd || function == Function::kSubtract ||
                             function == Function::kMultiply || function == Function::kMaximum ||
                             function == Function::kMinimum;
    if (!keeps_zeros || !MayBeSparse(*in[0]) || !MayBeSparse(*in[1])) return std::nullopt;
    const Form a = Find(in[0]);
    Form b = a ? Find(in[1]) : std::nullopt;
    if (!b || a->is_csr() != b->is_csr()) return std::nullopt;
    if (a->transposed == b->transposed) return Combine(function, *a, *b);
    return Combine(function, FormOf(WholeCsr(*a)), FormOf(WholeCsr(*b)));
  }

  // For a map of a sparse operand and broadcast factors. Every factor must map zero to zero.
  Form Scaled(const Expr& map, size_t sparse) {
    Form form = Find(map.inputs()[sparse]);
    if (!form) return std::nullopt;
    const auto apply = [&](const ExprPtr& values, const ExprPtr& factors) {
      return sparse == 0 ? Remake(map, values->shape(), {values, factors})
                         : Remake(map, values->shape(), {factors, values});
    };
    const ExprPtr& factors = map.input(1 - sparse).inputs()[0];
    const ExprPtr taken = ValuesTakenBy(factors);
    const int64_t affordable = form->values->shape().size() + (form->is_csr() ? form->shape[0] : 0);
    if (taken->shape().size() > affordable + (1 << 20) && factors->AllInPlace() == nullptr)
      return std::nullopt;
    if (!IsAllZeros(apply(Constant(map.context(), taken->shape(), map.dtype()), taken)))
      return std::nullopt;
    form->values = apply(form->values, ValuesAt(*form, factors));
    return form;
  }

  static Form Reshaped(SparseForm form, const Shape& shape) {
    if (shape.rank() == 0) return std::nullopt;
    if (!form.is_csr() && shape[0] == form.shape[0]) {
      const ExprPtr values = Reshape(form.values, shape.With(0, form.indices.shape().size()));
      return SparseForm{shape, values, form.indices, std::nullopt};
    }
    if (shape.rank() != 1) return std::nullopt;
    // A vector's elements are its rows.
    const int64_t count = form.values->shape().size();
    const IndexList places(count, "flattening a sparse array");
    if (!form.is_csr()) {
      const int64_t width = form.shape.SizeFrom(1);
      const IndexList rows(form.indices);
      for (int64_t i = 0; i < count; ++i) places[i] = rows[i / width] * width + i % width;
      form.values = Reshape(form.values, {count});
    } else {
      const CompactCsr compact = RowsOf(form);
      const IndexList starts(compact.csr.indptr);
      const IndexList columns(compact.csr.indices);
      const std::optional<IndexList> rows(compact.rows);
      for (int64_t i = 0; i + 1 < starts.size(); ++i) {
        for (int64_t at = starts[i]; at < starts[i + 1]; ++at)
          places[at] = (rows ? (*rows)[i] : i) * compact.csr.shape[1] + columns[at];
      }
      form.values = Stored(compact.csr.values);
    }
    return SparseForm{shape, form.values, places.On(form.values->context()), std::nullopt};
  }

  static Form Sliced(const SparseForm& form, Region ranges) {
    if (!form.is_csr()) return SlicedRows(form, ranges);
    if (form.transposed) std::swap(ranges[0], ranges[1]);
    if (ranges[1].step < 0) return std::nullopt;
    CsrArray csr{form.shape, StoredValues(form), form.indices, *form.indptr};
    if (!ranges[0].Covers(form.shape[0])) csr = CsrParts(CsrRows(CsrOf(csr), ranges[0]));
    if (!ranges[1].Covers(form.shape[1])) csr = CsrColumns(csr, ranges[1]);
    return form.transposed ? Transposed(FormOf(csr)) : FormOf(csr);
  }

  static Form SlicedRows(const SparseForm& form, const Region& ranges) {
    if (!ranges[0].is_consecutive()) return std::nullopt;
    const IndexList rows(form.indices);
    const int64_t start = ranges[0].start;
    const int64_t* first = std::lower_bound(rows.begin(), rows.end(), start);
    const int64_t count =
        std::lower_bound(rows.begin(), rows.end(), start + ranges[0].count) - first;
    const IndexList kept(count, "slicing a sparse array");
    for (int64_t i = 0; i < count; ++i) kept[i] = first[i] - start;
    return SparseForm{ShapeOf(ranges),
                      Slice(form.values, With(ranges, 0, {first - rows.begin(), 1, count})),
                      kept.On(form.values->context()), std::nullopt};
  }

  int visits_ = kMostVisits;
};

}  // namespace

bool IsAllZeros(const ExprPtr& values) {
  const int64_t size = values->shape().size();
  return size == 0 || FindNonzeroRows(*Reshape(values, {1, size})).size() == 0;
}

bool MayBeSparse(const Expr& expr) {
  int visits = kMostVisits;
  return Reaches(expr, visits);
}

std::optional<SparseForm> SparseFormOf(const ExprPtr& expr) { return Finder().Find(expr); }

}  // namespace mxpool
