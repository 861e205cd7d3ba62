#include "tests/cuda_emulator/traffic.h"

#include <map>
#include <set>
#include <tuple>

#include "tests/cuda_emulator/block.h"
#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/memory.h"

namespace cuda_emulator {

void CountSectors(uintptr_t address, size_t bytes, const void* instruction) {
  constexpr uintptr_t kSectorBytes = 32;
  static auto& visits = *new std::map<std::pair<int, const void*>, int64_t>;
  static auto& touched = *new std::set<std::tuple<int, const void*, int64_t, uintptr_t>>;
  static uint64_t block = 0;
  const int thread = RunningThread();
  if (thread < 0 || !IsDeviceMemory(At(address), bytes, 0)) return;
  if (block != BlockSerial()) {
    block = BlockSerial();
    visits.clear();
    touched.clear();
  }
  const int64_t visit = visits[{thread, instruction}]++;
  for (uintptr_t sector = address / kSectorBytes; sector * kSectorBytes < address + bytes; ++sector)
    TheMachine().sectors += touched.emplace(thread / 32, instruction, visit, sector).second ? 1 : 0;
}

}  // namespace cuda_emulator
