#include "storage/frameworks/resident_files.h"

#include <sys/mman.h>

#include <chrono>
#include <thread>

#include "storage/base/background.h"
#include "storage/device/host/process.h"
#include "storage/job/job.h"

namespace mxpool {
namespace {

// Beyond the budget, the files may have the larger of these mapped.
constexpr size_t kLeastMapped = 32 * kMiB;
constexpr size_t kBudgetPerMapped = 10;
// Cached pages are mapped at over 10 GB/s.
constexpr std::chrono::milliseconds kPauseWhileBusy(1);
constexpr std::chrono::milliseconds kPauseWhileCalm(4);
constexpr std::chrono::milliseconds kPauseWithoutFiles(20);

size_t MostMapped() {
  const Occupancy host = Pool::Get(Context::Cpu()).occupancy();
  return SaturatingSub(host.budget, host.committed + host.unpooled) +
         std::max(kLeastMapped, host.budget / kBudgetPerMapped);
}

// In a job, a process with at least the average gives way.
bool MustUnmap(size_t own) {
  const Job* job = Job::Get();
  if (job == nullptr) return own > MostMapped();
  job->member().spilled_and_mapped = own;
  const size_t all =
      job->ledger().Sum([](const Member& member) { return member.spilled_and_mapped.load(); });
  const size_t count = job->ledger().Sum(
      [](const Member& member) { return size_t{member.spilled_and_mapped > 0 ? 1U : 0U}; });
  return all > MostMapped() && own * count >= all;
}

}  // namespace

ResidentFiles& ResidentFiles::Get() {
  static auto* const files = new ResidentFiles;
  return *files;
}

void ResidentFiles::Add(void* base, size_t bytes) {
  const std::lock_guard lock(mutex_);
  mappings_[base] = bytes;
}

void ResidentFiles::Remove(void* base) {
  const std::lock_guard lock(mutex_);
  mappings_.erase(base);
}

void ResidentFiles::SetSpilled(size_t bytes) {
  spilled_ = bytes;
  if (bytes > kMiB && !is_watched_.exchange(true))
    is_watched_ = StartInBackground("mxpool-spill", [] { Get().Watch(); });
}

void ResidentFiles::AfterFork(bool is_child) {
  mutex_.unlock();
  if (is_child) is_watched_ = false;
}

size_t ResidentFiles::UnmapAll() {
  const std::lock_guard lock(mutex_);
  // Only advice: pages that it fails to unmap stay where they are, intact.
  for (const auto& [base, bytes] : mappings_) madvise(base, bytes, MADV_DONTNEED);
  return ReadResidentMemory().mapped;
}

void ResidentFiles::Watch() {
  for (size_t of_others = UnmapAll(), before = of_others;;) {
    const size_t mapped = ReadResidentMemory().mapped;
    of_others = std::min(of_others, mapped);
    if (MustUnmap(mapped - of_others)) of_others = UnmapAll();
    const auto pause = spilled_ > 0 ? kPauseWhileCalm : kPauseWithoutFiles;
    std::this_thread::sleep_for(std::exchange(before, mapped) != mapped ? kPauseWhileBusy : pause);
  }
}

}  // namespace mxpool
