#pragma once

#include <cstddef>
#include <cstdint>

#include "storage/array/dtype.h"
#include "storage/device/stream.h"

namespace mxpool {

struct CastTask {
  const std::byte* in;
  std::byte* out;
  int64_t count;
  DType from;
  DType to;
};

void RunCast(Stream& stream, const CastTask& task);

}  // namespace mxpool
