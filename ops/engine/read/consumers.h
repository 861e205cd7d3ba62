// What can be done with all of an expression's values. None of these holds more than a few tiles
// beyond its destination.
#pragma once

#include <vector>

#include "ops/engine/expr/expr.h"
#include "ops/engine/expr/stored.h"

namespace mxpool {

// Writes the values to host memory that belongs to the caller.
MXPOOL_API void ReadInto(const ExprPtr& expr, std::byte* out, bool pinned = false);

// Writes the values to an array of the same size and dtype, on any device.
MXPOOL_API void WriteInto(const ExprPtr& expr, const DenseArray& out);

template <typename T>
DenseArray StoreVector(const std::vector<T>& values, DType dtype, Context context,
                       const char* origin) {
  DenseArray stored(context, Shape{static_cast<int64_t>(values.size() * sizeof(T) / SizeOf(dtype))},
                    dtype, origin);
  ComputeStream(context).Upload(stored.data(), values.data(), stored.bytes());
  return stored;
}

// Computes the values into a new array. It allocates first, so a result that cannot fit is refused
// before anything is computed.
MXPOOL_API DenseArray Materialize(const ExprPtr& expr, Context context);

// The same, but reports name `origin` as what made the array.
MXPOOL_API DenseArray Materialize(const ExprPtr& expr, Context context, const char* origin);

// Returns the array itself if it is already on `context`, and otherwise a copy there.
inline DenseArray OnContext(const DenseArray& array, Context context) {
  return array.context() == context ? array : Materialize(Stored(array), context);
}

// Ends a pass. It waits for the stream if an input's memory is shared, since the other user may
// overwrite it as soon as the reading call returns. It also checks that no mapped file has changed.
inline void FinishExternalReads(const Expr& expr, Stream& stream) {
  expr.CheckFiles();
  if (expr.bulk().external) stream.Synchronize();
}

}  // namespace mxpool
