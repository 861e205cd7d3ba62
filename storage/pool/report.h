// A pool's state in words: the report, and the out-of-memory error that contains it.
#pragma once

#include <string>
#include <vector>

#include "storage/pool/pool.h"

namespace mxpool {

constexpr size_t kBlocksInReport = 5;
constexpr const char* kOfUnpooledMemory =
    " of small objects, shared memory and written pages of mapped files";

struct PoolPicture {
  struct LiveBlock {
    size_t size;
    std::string description;
  };

  Context context;
  PoolStats stats;
  std::string budget_origin;
  MemoryInfo memory;
  size_t headroom = 0;
  bool uses_host_memory = false;
  std::vector<LiveBlock> largest;
  // Of a job, whose sums `stats` then holds.
  int num_processes = 0;
  size_t unpooled = 0;
};

// Who reads the advice in a refusal, which names the calls or options that they have.
enum class Audience { kCpp, kPython, kCommand };
MXPOOL_API void SetAudience(Audience given);

std::string DescribeOwner(const BlockOwner* owner);
const char* FrameworkOf(const BlockOwner* owner);
// Formats one line of a report, with a line break in front.
std::string ReportLine(const std::string& label, const std::string& text);
std::string FormatReport(const PoolPicture& picture);
OutOfMemory ExplainRefusal(const PoolPicture& picture, size_t requested, const BlockOwner* owner,
                           Refusal refusal);

}  // namespace mxpool
