#pragma once

#include <cstddef>

#include "ops/families/elementwise/table.h"
#include "storage/array/number.h"
#include "storage/device/stream.h"

namespace mxpool {

// An operand that is null stands for `scalar`. `out` may be one of the operands.
struct MapTask {
  Function function;
  DType dtype;
  const std::byte* a;
  const std::byte* b;
  Number scalar;
  std::byte* out;
  int64_t count;
};

void RunMap(Stream& stream, const MapTask& task);

}  // namespace mxpool
