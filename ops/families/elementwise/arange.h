#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// A vector of int64 in which each element is its own index.
struct IotaOp : NoSettings {
  static const Kind kKind;
};

MXPOOL_API ExprPtr Iota(Context context, int64_t length);

// How many values an arange has, with their repeats.
int64_t ArangeSize(double start, double stop, double step, int64_t repeat);
MXPOOL_API DenseArray Arange(Context context, DType dtype, double start, double stop, double step,
                             int64_t repeat);

}  // namespace mxpool
