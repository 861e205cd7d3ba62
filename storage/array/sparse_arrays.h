// The buffers of a sparse array are never written to.
#pragma once

#include <ostream>

#include "storage/array/dense_array.h"

namespace mxpool {

inline std::ostream& operator<<(std::ostream& out, StorageType stype) {
  constexpr const char* kNames[] = {"dense", "row_sparse", "csr"};
  return out << kNames[static_cast<int>(stype)];
}

// Some rows of an array whose other rows are zeros.
struct RowSparseArray {
  Shape shape;
  DenseArray values;   // the stored rows
  DenseArray indices;  // their row numbers: int64, strictly increasing, on the same device
};

// Some elements of a matrix whose others are zeros, row after row.
struct CsrArray {
  Shape shape;
  DenseArray values;
  DenseArray indices;  // each value's column: int64, strictly increasing within a row
  DenseArray indptr;   // int64: where each row's values start, then where the last row's end
};

}  // namespace mxpool
