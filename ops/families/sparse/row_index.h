#pragma once

#include "ops/families/sparse/row_index_kernel.h"
#include "storage/array/dense_array.h"

namespace mxpool {

// Finds the slot of a stored row. Takes at most 32 bytes a stored row, from the pool of the rows'
// device.
class MXPOOL_API RowIndex {
 public:
  // `rows` is int64 and strictly increasing.
  explicit RowIndex(DenseArray rows);
  // `rows` is distinct, in any order, and may be extended up to `capacity`.
  RowIndex(DenseArray rows, int64_t capacity);
  // An index for a longer view of the same list of rows. The two indexes share their table, so the
  // original then finds the new rows too.
  RowIndex Extended(DenseArray rows) const;

  // The slot of each wanted row, or kAbsent.
  void Find(Stream& stream, const Axis& wanted, int64_t* slots) const;
  bool StoresOnHost(int64_t row) const { return view_.Find(row) != kAbsent; }

 private:
  void UseHashTable(int64_t capacity);
  void Build();

  DenseArray rows_;
  DenseArray words_;
  RowIndexView view_{};
};

}  // namespace mxpool
