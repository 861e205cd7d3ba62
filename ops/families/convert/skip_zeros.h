// Products and reductions of expressions that have a sparse form, at a cost proportional to the
// stored values.
#pragma once

#include <vector>

#include "ops/families/convert/sparse_form.h"

namespace mxpool {

// Returns `expr` with sparse products and reductions in place of its dense ones. They round the
// same, except that an absent value times an infinity or a NaN adds nothing. So a dense node can
// stay if its replacement does not fit the budget. Nodes under `done` are not visited.
ExprPtr SkipZeros(const ExprPtr& expr, const std::vector<ExprPtr>& done = {});

// CsrProduct of a csr array or its transpose, on the device and in the dtype of `right`.
ExprPtr TimesCsr(const NDArray& csr, bool transposed, const ExprPtr& right);

}  // namespace mxpool
