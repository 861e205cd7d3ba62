#pragma once

#include "ops/sparse/row_index_kernel.h"
#include "storage/array/dense_array.h"

namespace mxpool {

// Takes at most 32 bytes a stored row, from the pool of the rows' device.
class MXPOOL_API RowIndex {
 public:
  // `rows` is int64 and strictly increasing.
  explicit RowIndex(DenseArray rows);

  // The slot of each wanted row, or kAbsent.
  void Find(Stream& stream, const Axis& wanted, int64_t* slots) const;
  bool StoresOnHost(int64_t row) const { return view_.Find(row) != kAbsent; }

 private:
  DenseArray rows_;
  DenseArray words_;
  RowIndexView view_{};
};

}  // namespace mxpool
