// Runs an allocation trace through the real pool, on a device that has addresses but no memory.
#pragma once

#include <cstddef>
#include <vector>

#include "storage/base/api.h"

namespace mxpool {

// Blocks are numbered from 0 in the order of their allocation.
struct TraceStep {
  bool allocates;
  size_t block;
  size_t bytes;
};

struct ReplayResult {
  // The number of steps that were granted. The replay stops at the first refusal.
  size_t steps_done = 0;
  size_t peak_in_use = 0;
  size_t peak_committed = 0;
  // The bytes after each step. Filled only with `keep_history`.
  std::vector<size_t> in_use;
  std::vector<size_t> committed;
};

MXPOOL_API ReplayResult Replay(const std::vector<TraceStep>& steps, size_t budget, size_t page_size,
                               bool keep_history = false);

// A budget under which every step is granted, while with one page less some step is not.
MXPOOL_API size_t SmallestBudget(const std::vector<TraceStep>& steps, size_t page_size);

}  // namespace mxpool
