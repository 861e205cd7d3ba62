// What can be done with all of an expression's values. None of these holds more than a few tiles
// beyond its destination.
#pragma once

#include <string>

#include "ops/core/expr.h"

namespace mxpool {

// Into host memory that belongs to the caller.
MXPOOL_API void ReadInto(const ExprPtr& expr, std::byte* out, bool pinned = false);

// Into an array of the same size and dtype, on any device.
void WriteInto(const ExprPtr& expr, const DenseArray& out);

// Allocates first, so what cannot fit is refused before anything is computed.
MXPOOL_API DenseArray Materialize(const ExprPtr& expr, Context context);

// Whoever shares an input's memory may overwrite it as soon as the call that reads it returns.
inline void FinishExternalReads(const Expr& expr, Stream& stream) {
  if (expr.reads_external()) stream.Synchronize();
}

MXPOOL_API void SaveNpy(const ExprPtr& expr, const std::string& path);

}  // namespace mxpool
