#pragma once

#include "ops/engine/expr/primitive.h"
#include "storage/io/params.h"

namespace mxpool {

// Widens a file's values from a type that is not a DType to the next wider type that is.
struct WidenOp {
  static const Kind kKind;
  int64_t code;  // as in RawArray

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("code", code);
  }
};

// A file's values, read where they are needed. Those of a dtype that arrays do not have are
// widened: int16 and uint16 to int32, uint32 and uint64 to int64. So is bfloat16, which NumPy
// lacks, to float32 unless `keeps_dtype`.
ExprPtr RawValues(const RawArray& raw, bool keeps_dtype = false);

}  // namespace mxpool
