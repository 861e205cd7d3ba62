#pragma once

#include "storage/base/fork.h"
#include "storage/job/job.h"

namespace mxpool {

// One pool's row in its device's account.
class Job::Share final : public SharedBudget {
 public:
  Share(Job& job, int account, Pool& pool) : job_(job), account_(account), pool_(pool) {}

  Pool& pool() const { return pool_; }
  // A forked child cannot use its parent's GPUs.
  bool is_usable() const { return account_ == kHostAccount || generation_ == ForkGeneration(); }
  // Writes the pool's largest blocks to the ledger, for any process's report.
  void NoteLargest(const PoolPicture& picture);

  size_t Limit() override;
  bool Claim(size_t committed) override;
  void Publish(size_t committed, size_t in_use) override;
  void AfterGrowth() override;
  void Settle(size_t wanted) override { job_.Settle(account_, wanted); }
  Occupancy occupancy() const override;
  void Widen(PoolPicture& picture) override;

 private:
  Member::Row& row() const { return job_.member().rows[account_]; }
  size_t budget() const { return job_.ledger_.accounts[account_].budget; }

  Job& job_;
  const int account_;
  Pool& pool_;
  const unsigned generation_ = ForkGeneration();
};

}  // namespace mxpool
