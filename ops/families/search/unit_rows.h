#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// Scales each row of a float32 or float64 matrix to length 1, as float32. Zeros stay zeros.
struct UnitRowsOp : NoSettings {
  static const Kind kKind;
};

ExprPtr UnitRows(const ExprPtr& matrix);

struct UnitRowsTask {
  // A power of two that brings a row with this sum of squares to where the sum is accurate.
  MXPOOL_HOST_DEVICE static double Rescue(double squares) {
    return squares > 0x1p900 ? 0x1p-600 : squares < 0x1p-900 ? 0x1p600 : 1;
  }

  DType dtype;
  const std::byte* values;
  int64_t rows;
  int64_t depth;
  float* out;
};

void UnitRowsOnCpu(const UnitRowsTask& task);
void UnitRowsOnGpu(Stream& stream, const UnitRowsTask& task);

}  // namespace mxpool
