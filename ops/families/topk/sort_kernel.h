#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/families/topk/order.h"
#include "storage/array/dtype.h"

namespace mxpool {

// Finds the first k of each row, in the order of order.h.
struct SortTask {
  const std::byte* scores;
  DType dtype;  // float32, float64, int32 or int64
  int64_t rows;
  int64_t length;
  int64_t k;
  Order order;
  std::byte* values;  // either result may be null
  int64_t* indices;
  // Only if k is less than the length: for each score, an int64 if indices are wanted, and else
  // room for the score.
  std::byte* scratch;
};

void SortOnCpu(const SortTask& task);

}  // namespace mxpool
