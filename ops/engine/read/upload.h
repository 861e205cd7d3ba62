#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// A node on a GPU that yields the values of its input, which is on the host.
struct UploadOp : NoSettings {
  static const Kind kKind;
};

// Makes a host expression readable on a GPU. Only the requested region is transferred, and a row
// that a list names several times is transferred once. An expression that is already on `gpu` is
// returned unchanged.
ExprPtr Upload(ExprPtr input, Context gpu);

// Where an operator runs: on the one GPU among its operands, else where the first one is.
Context OperatorContext(const std::vector<Context>& operands);

}  // namespace mxpool
