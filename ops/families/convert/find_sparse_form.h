// Which expressions have a sparse form: a rule for each primitive that keeps zeros.
#pragma once

#include "ops/families/convert/sparse_form.h"

namespace mxpool {

bool IsAllZeros(const ExprPtr& values);
// A quick look at the structure: false if the expression surely has no sparse form.
bool MayBeSparse(const Expr& expr);
// Takes time proportional to the stored values. Throws if the lists that it needs do not fit the
// budget.
std::optional<SparseForm> SparseFormOf(const ExprPtr& expr);

}  // namespace mxpool
