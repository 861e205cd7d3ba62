// What Linux lets this process use, by /proc and by cgroups v1 and v2.
// `root` is put before every path, so that tests can lay out a machine in a folder.
#pragma once

#include <cstddef>
#include <string>

#include "storage/device/device.h"

namespace mxpool {

// MemAvailable and MemTotal, lowered to the tightest cgroup above the process.
MemoryInfo ReadMachineMemory(const std::string& root = "");

// The processors in the affinity mask, lowered to the cgroup's quota (rounded up).
int ReadUsableProcessors(const std::string& root = "");

// Whether mere reservations count: under `ulimit -v` or `-d`, or strict overcommit.
bool IsAddressSpaceLimited();

}  // namespace mxpool
