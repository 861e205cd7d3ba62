// Operations from csr arrays to csr arrays. Time and memory are proportional to their stored values
// and their rows.
#pragma once

#include <optional>
#include <utility>

#include "ops/engine/region/region.h"
#include "ops/families/sparse/index_list.h"
#include "storage/array/sparse_arrays.h"

namespace mxpool {

// A csr matrix that may leave out empty rows, since a transpose can have too many rows for an
// indptr to fit in memory.
struct CompactCsr {
  CsrArray csr;
  std::optional<DenseArray> rows;  // the ascending numbers of the rows present, unless all are
  int64_t num_rows;
};

CompactCsr Transposed(const CsrArray& csr);
CsrArray WithEmptyRows(const CompactCsr& compact);

// Selects these columns, which must ascend, and renumbers them from 0. A list must be on the host.
CsrArray CsrColumns(const CsrArray& csr, const Axis& columns);

// Removes the stored values that compare equal to zero.
CsrArray DropZeros(const CsrArray& csr);

// Returns both arrays on one pattern: the union of their patterns if `unites`, else the
// intersection. Their shapes must be equal.
std::pair<CsrArray, CsrArray> OnOnePattern(const CsrArray& a, const CsrArray& b, bool unites);

// The product, which rounds as CsrProduct does. Both are float32 or both float64.
CsrArray MultiplyCsrs(const CsrArray& a, const CsrArray& b);

}  // namespace mxpool
