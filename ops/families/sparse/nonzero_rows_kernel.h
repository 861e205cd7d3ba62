#pragma once

#include <cstddef>
#include <cstdint>

#include "storage/array/dtype.h"
#include "storage/device/stream.h"

namespace mxpool {

struct RowBlock {
  const std::byte* values;
  DType dtype;
  int64_t rows;
  int64_t columns;
};

size_t SelectRowsScratchOnGpu(Stream& stream, int64_t rows);
// Writes the numbers of the rows that are not all zeros, and returns how many. Waits for the
// stream.
int64_t SelectRowsOnGpu(Stream& stream, const RowBlock& block, uint8_t* flags, int64_t* selected,
                        std::byte* scratch);

}  // namespace mxpool
