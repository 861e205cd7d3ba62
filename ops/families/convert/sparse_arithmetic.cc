#include "ops/families/convert/sparse_arithmetic.h"

#include "ops/engine/array/operands.h"
#include "ops/engine/read/upload.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/find_sparse_form.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_update.h"

namespace mxpool {
namespace {

bool IsDense(const NDArray& array) { return array.stype() == StorageType::kDense; }

// The operand whose storage type the result has, or null if the result is dense.
const NDArray* Pattern(Function function, const NDArray& a, const NDArray& b) {
  if (IsDense(a) && IsDense(b)) return nullptr;
  const bool multiplies = function == Function::kMultiply;
  if (a.stype() == b.stype()) {
    const bool keeps_zeros =
        multiplies || function == Function::kAdd || function == Function::kSubtract;
    return keeps_zeros && a.shape() == b.shape() ? &a : nullptr;
  }
  const NDArray& sparse = IsDense(a) ? b : a;
  const NDArray& other = IsDense(a) ? a : b;
  if (!IsDense(other) || BroadcastShape(a.shape(), b.shape()) != sparse.shape()) return nullptr;
  if (a.shape() == b.shape()) return multiplies ? &sparse : nullptr;
  return a.stype() == StorageType::kCsr && (multiplies || function == Function::kDivide) ? &a
                                                                                         : nullptr;
}

SparseForm FormOn(const NDArray& sparse, Context context) {
  return OnContext(*SparseFormOf(sparse.Snapshot()), context);
}

// Whether adding `change` leaves most rows of `table` as they are.
bool IsUpdate(const NDArray& table, const NDArray& change, Context context) {
  if (table.stype() != StorageType::kRowSparse || table.context() != context) return false;
  const ExprPtr contents = table.Snapshot();
  return !contents->bulk().external &&
         2 * CountStoredRows(*change.Snapshot()) <= CountStoredRows(*contents);
}

NDArray Updated(Function function, const NDArray& table, const NDArray& change) {
  const SparseForm form = FormOn(change, table.context());
  const ExprPtr old = Take("take", table.Snapshot(), 0, form.indices);
  return PatchRows(table, Map(function, old, form.values), form.indices);
}

}  // namespace

std::optional<NDArray> SparseMap(Function function, const NDArray& a, Number b) {
  const bool scales = function == Function::kMultiply || function == Function::kDivide;
  if (IsDense(a) || (!scales && Apply(function, 0.0, b.real) != 0)) return std::nullopt;
  SparseForm form = FormOn(a, a.context());
  form.values = Map(function, form.values, b);
  return ToSparse(form);
}

std::optional<NDArray> SparseMap(Function function, const NDArray& a, const NDArray& b) {
  const NDArray* like = Pattern(function, a, b);
  if (like == nullptr) return std::nullopt;
  RequireSameDType(a.dtype(), b.dtype());
  const Context context = ContextOf({a, b});
  if (a.stype() == b.stype()) {
    if (function != Function::kMultiply && IsUpdate(a, b, context)) return Updated(function, a, b);
    if (function == Function::kAdd && IsUpdate(b, a, context)) return Updated(function, b, a);
    return ToSparse(Combine(function, FormOn(a, context), FormOn(b, context)));
  }
  SparseForm form = FormOn(*like, context);
  const ExprPtr others = ValuesAt(form, Upload((like == &a ? b : a).Snapshot(), context));
  form.values =
      like == &a ? Map(function, form.values, others) : Map(function, others, form.values);
  return ToSparse(form);
}

}  // namespace mxpool
