#include "storage/job/share.h"

#include <thread>

#include "storage/device/host/process.h"

namespace mxpool {
namespace {

// Unpooled memory never leaves a pool less than this, so that small tensors can still be made.
constexpr size_t kLeastPool = 2 * kMiB;
constexpr int kClaimAttempts = 3;

}  // namespace

size_t Job::Share::Limit() {
  size_t others = 0;
  job_.ledger_.ForEachMember([&](int number, const Member& member) {
    if (number != job_.number_) others += member.rows[account_].committed;
  });
  const size_t left = SaturatingSub(budget(), others);
  if (account_ != kHostAccount) return left;
  job_.footprint_.Estimate();
  const size_t unpooled = job_.Charge(job_.ledger_.EstimatedUnpooled());
  return std::max(SaturatingSub(left, unpooled), std::min(left, kLeastPool));
}

// Each claimant writes its row before it reads the others', so two cannot both miss each other.
bool Job::Share::Claim(size_t committed) {
  const size_t before = row().committed;
  for (int attempt = 0; attempt < kClaimAttempts; ++attempt) {
    row().committed = committed;
    if (job_.ledger_.Committed(account_) <= budget()) return true;
    row().committed = std::min(before, committed);
    std::this_thread::sleep_for(std::chrono::microseconds(50 * (1 + job_.number_ % 8)));
  }
  return false;
}

void Job::Share::Publish(size_t committed, size_t in_use) {
  if (!is_usable()) return;
  row().committed.store(committed, std::memory_order_relaxed);
  row().in_use.store(in_use, std::memory_order_relaxed);
}

void Job::Share::AfterGrowth() {
  if (row().committed > kMiB / 4) job_.StartListening();
}

Occupancy Job::Share::occupancy() const {
  Ledger& ledger = job_.ledger_;
  return {budget(), ledger.InUse(account_), ledger.Committed(account_),
          account_ == kHostAccount ? job_.Charge(ledger.CountedUnpooled()) : 0};
}

void Job::Share::NoteLargest(const PoolPicture& picture) {
  if (job_.ledger_.settings.is_watched) return;  // then they are always current
  const std::string process = ", in " + NameOfThisProcess();
  const Ledger::Lock lock(job_.ledger_);
  NotedBlocks& noted = job_.ledger_.accounts[account_].holdings[job_.number_].largest;
  noted = {};
  for (size_t i = 0; i < picture.largest.size(); ++i) {
    noted[i].size = picture.largest[i].size;
    noted[i].description.Set(picture.largest[i].description + process);
  }
}

void Job::Share::Widen(PoolPicture& picture) {
  if (picture.stats.budget < budget()) return;
  Ledger& ledger = job_.ledger_;
  Settle(SIZE_MAX);
  NoteLargest(picture);
  const Occupancy job = occupancy();
  picture.stats.budget = job.budget;
  picture.stats.in_use = job.in_use;
  picture.stats.committed = job.committed;
  picture.unpooled = job.unpooled;
  picture.num_processes = static_cast<int>(ledger.Processes().size());
  picture.budget_origin = "for all of the job's processes";
  picture.largest.clear();
  const Ledger::Lock lock(ledger);
  for (const NotedBlock& block : ledger.Largest(account_)) {
    if (block.size > 0) picture.largest.push_back({block.size, block.description.c_str()});
  }
}

}  // namespace mxpool
