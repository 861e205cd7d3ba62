#include "storage/frameworks/placement.h"

#include <atomic>
#include <cstdint>

#include "storage/base/caller.h"
#include "storage/frameworks/spill_files.h"

namespace mxpool {
namespace {

constexpr int kDeathsPerLiveTemporary = 4;

// By a hash of the size: the deaths, less kDeathsPerLiveTemporary for each live block.
std::atomic<int64_t> mortality[1024];

std::atomic<int64_t>& MortalityOf(size_t bytes) {
  return mortality[CeilDiv(bytes, kBlockAlignment) * 0x9E3779B97F4A7C15 >> 54];
}

}  // namespace

bool BelongsInMemory(size_t bytes) {
  if (!SpillFiles::Get().has_folder()) return true;
  const Occupancy host = Pool::Get(Context::Cpu()).occupancy();
  const size_t quarters = bytes <= kLargeRequest ? 4 : MortalityOf(bytes) > 0 ? 3 : 2;
  return bytes <= SaturatingSub(host.budget / 4 * quarters, host.in_use + host.unpooled);
}

void NoteBirth(size_t bytes) {
  if (bytes > kLargeRequest) MortalityOf(bytes) -= kDeathsPerLiveTemporary;
}

void NoteDeath(size_t bytes) {
  if (bytes > kLargeRequest) MortalityOf(bytes) += kDeathsPerLiveTemporary + 1;
}

}  // namespace mxpool
