#include <algorithm>

#include "ops/families/sparse/row_index_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/sparse/row_index_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// Compiled for each vector target, to use that target's popcount instruction.
void FindSlotRange(const FindSlots task, int64_t begin, int64_t end) {
  const RowIndexView& index = task.index;
  if (index.hash_shift == 0) {
    for (int64_t i = begin; i < end; ++i) task.slots[i] = index.FindInBitmap(task.wanted[i]);
    return;
  }
  // A probe reads the table and then the row numbers, so each is fetched ahead in turn.
  constexpr int64_t kAhead = 12;
  const auto home = [&](int64_t i) { return index.Home(task.wanted[std::min(i, end - 1)]); };
  for (int64_t i = begin; i < end; ++i) {
    hwy::Prefetch(index.words + home(i + 2 * kAhead));
    hwy::Prefetch(index.rows + std::max<uint64_t>(index.words[home(i + kAhead)], 1) - 1);
    task.slots[i] = index.FindInHashTable(task.wanted[i]);
  }
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(FindSlotRange);

void FindSlotsOnCpu(const FindSlots& task) {
  ParallelFor(task.wanted.count, kForEachGrain / 4, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(FindSlotRange)(task, begin, end);
  });
}

}  // namespace mxpool
#endif
