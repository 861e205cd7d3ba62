#include "storage/pool/replay.h"

#include <memory>

#include "storage/base/byte_size.h"
#include "storage/device/host/host_device.h"
#include "storage/pool/pool.h"

namespace mxpool {
namespace {

// Far more than any device has, yet small enough for the pool's bitmap of pages.
constexpr size_t kMostReplayedBytes = size_t{1} << 43;

class ImaginaryDevice final : public SynchronousDevice, private PageSource {
 public:
  explicit ImaginaryDevice(size_t page_size) : page_size_(page_size), next_address_(page_size) {}

  std::string name() const override { return "replay"; }
  MemoryInfo memory() const override { return {kMostReplayedBytes, kMostReplayedBytes}; }
  size_t headroom() const override { return 0; }
  bool uses_host_memory() const override { return false; }
  PageSource& pages() override { return *this; }

 private:
  size_t page_size() const override { return page_size_; }
  void* Reserve(size_t bytes) override { return PointerTo((next_address_ += bytes) - bytes); }
  bool Back(void* /*pages*/, size_t /*bytes*/) override { return true; }

  size_t page_size_;
  uintptr_t next_address_;
};

}  // namespace

ReplayResult Replay(const std::vector<TraceStep>& steps, size_t budget, size_t page_size,
                    bool keep_history) {
  if (page_size < 4 * kKiB || page_size > kGiB || (page_size & (page_size - 1)) != 0) {
    throw InvalidArgument(
        StrCat("the page size must be a power of two from 4 KiB to 1 GiB, not ", page_size));
  }
  ImaginaryDevice device(page_size);
  Stream& stream = device.stream(kComputeStream);
  const auto pool =
      std::make_unique<Pool>(device, nullptr, std::min(budget, kMostReplayedBytes), "replayed");
  std::vector<void*> blocks;
  ReplayResult result;
  for (const TraceStep& step : steps) {
    if (step.allocates) {
      blocks.push_back(pool->TryAllocate(step.bytes, stream));
      if (blocks.back() == nullptr && step.bytes > 0) break;
    } else {
      pool->Free(blocks.at(step.block), stream);
    }
    ++result.steps_done;
    if (keep_history) {
      const PoolStats stats = pool->stats();
      result.in_use.push_back(stats.in_use);
      result.committed.push_back(stats.committed);
    }
  }
  result.peak_in_use = pool->stats().peak_in_use;
  result.peak_committed = pool->stats().peak_committed;
  return result;
}

size_t SmallestBudget(const std::vector<TraceStep>& steps, size_t page_size) {
  const auto fits = [&](size_t pages) {
    return Replay(steps, pages * page_size, page_size).steps_done == steps.size();
  };
  const ReplayResult unlimited = Replay(steps, kMostReplayedBytes, page_size);
  if (unlimited.steps_done < steps.size()) {
    throw InvalidArgument(StrCat("the trace needs more than ", FormatBytes(kMostReplayedBytes),
                                 ", which is the most that can be replayed"));
  }
  if (unlimited.peak_in_use == 0) return 0;
  size_t too_few = CeilDiv(unlimited.peak_in_use, page_size) - 1;
  size_t enough = unlimited.peak_committed / page_size;
  while (!fits(enough)) enough *= 2;  // the budget also sizes the segments, which shifts blocks
  while (too_few + 1 < enough) {
    const size_t middle = too_few + (enough - too_few) / 2;
    (fits(middle) ? enough : too_few) = middle;
  }
  return enough * page_size;
}

}  // namespace mxpool
