#pragma once

#include <string>
#include <vector>

#include "storage/base/api.h"
#include "storage/pool/replay.h"

namespace mxpool {

// One pool's part of a trace.
struct PoolTrace {
  std::string context;  // empty if the file names none
  std::vector<TraceStep> steps;
  // For each step, if the file has these columns.
  std::vector<double> seconds;
  std::vector<size_t> in_use;
  std::vector<size_t> committed;
  std::vector<size_t> budget;
};

// In the order in which the file first names them.
MXPOOL_API std::vector<PoolTrace> ReadTrace(const std::string& path);

}  // namespace mxpool
