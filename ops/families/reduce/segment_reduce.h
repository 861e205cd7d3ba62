#pragma once

#include "ops/families/reduce/reduce.h"

namespace mxpool {

// A reduction along an axis of which only some indices are stored, and the others are zeros. Its
// inputs are stored: the values (entries, inner), each entry's index on the axis, and where each
// segment's entries start. It gives (segments, inner).
struct SegmentReduceOp {
  static const Kind kKind;
  Reduction reduction;
  int64_t length;  // of the axis
  int64_t divisor;
  bool along_rows;  // as in ReduceTask

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("reduction", reduction);
    visit("length", length);
    visit("divisor", divisor);
    visit("along_rows", along_rows);
  }
};

// Gives the result that the ReduceOp node `dense` would give for these sparse lines of its input.
ExprPtr SegmentReduce(const Expr& dense, const DenseArray& values, const DenseArray& indices,
                      const DenseArray& starts);

}  // namespace mxpool
