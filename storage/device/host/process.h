// What /proc says of this process and of others.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "storage/base/api.h"

namespace mxpool {

struct ResidentMemory {
  size_t anonymous = 0;  // pages that a fork shares count in full
  size_t mapped = 0;     // of files and shared memory
};
// Takes microseconds.
MXPOOL_API ResidentMemory ReadResidentMemory();

bool MapsSharedMemory();

// Each page is divided among the processes that map it.
struct ProportionalMemory {
  size_t anonymous = 0;
  size_t shared = 0;
};
// Walks the page tables. Kernels before 5.3 cannot tell.
std::optional<ProportionalMemory> ReadProportionalMemory();

struct ProcessState {
  uint64_t start_time = 0;  // tells it from a later process with its id
  bool is_stopped = false;
};
// Nullopt if it has ended, even if nobody has waited for it.
std::optional<ProcessState> ReadProcessState(pid_t process);

// Such as "process 12 (python train.py)".
std::string NameOfThisProcess();

// The full size, touched or not, of these processes' anonymous shared mappings, and of the shared
// memory that they have open and that was written since `start`. The latter includes what is on
// its way from one to another, and mapped by none.
size_t CountSharedMemory(const std::vector<pid_t>& processes, time_t start);

}  // namespace mxpool
