// A sparse value as a pattern and values. Sparse arrays have such a form. So do lazy dense arrays
// that keep a sparse array's zeros: its transpose, a slice, a function of it, or its scaled rows.
#pragma once

#include <optional>

#include "ops/engine/array/ndarray.h"
#include "ops/engine/expr/dag.h"
#include "ops/families/elementwise/map_kernel.h"
#include "ops/families/sparse/csr_algebra.h"

namespace mxpool {

struct SparseForm {
  Shape shape;                       // before it is transposed
  ExprPtr values;                    // may be lazy
  DenseArray indices;                // ascending row numbers or, with an indptr, columns
  std::optional<DenseArray> indptr;  // for csr
  bool transposed = false;           // only for csr

  bool is_csr() const { return indptr.has_value(); }
};

SparseForm FormOf(const CsrArray& csr);
SparseForm OnContext(SparseForm form, Context context);
// The form must be that of a matrix.
SparseForm Transposed(SparseForm form);

// Broadcasts `dense` to the form's shape, and picks its elements where the form has values. Both
// must be on one device.
ExprPtr ValuesAt(const SparseForm& form, const ExprPtr& dense);
// Applies `function` to two forms that differ only in their patterns and values. It must keep
// zeros, as a sum, difference, product, maximum or minimum does.
SparseForm Combine(Function function, const SparseForm& a, const SparseForm& b);

// The form's values: in place if they are stored and aligned, and otherwise a copy.
DenseArray StoredValues(const SparseForm& form);
// The rows of a csr form, with any pending transpose carried out.
CompactCsr RowsOf(const SparseForm& form);
// Like RowsOf, but includes the empty rows.
CsrArray WholeCsr(const SparseForm& form);

}  // namespace mxpool
