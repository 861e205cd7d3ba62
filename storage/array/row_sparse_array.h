#pragma once

#include "storage/array/dense_array.h"

namespace mxpool {

// The numbers are MXNet's.
enum class StorageType { kDense = 0, kRowSparse = 1 };

// Some rows of an array whose other rows are zeros. Its buffers are never written to.
struct RowSparseArray {
  Shape shape;
  DenseArray values;   // the stored rows
  DenseArray indices;  // their row numbers: int64, strictly increasing, on the same device
};

}  // namespace mxpool
