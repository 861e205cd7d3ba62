#pragma once

#include <cstddef>

namespace mxpool {

struct PoolPicture;

// What takes room in a budget.
struct Occupancy {
  size_t budget = 0;
  size_t in_use = 0;
  size_t committed = 0;
  size_t unpooled = 0;  // measured, and outside any pool
};

// A budget that a pool shares with those of other processes. Its sizes leave out what the pool has
// inherited through a fork, for which the parent is charged.
class SharedBudget {
 public:
  // These are called under the pool's lock.
  // The most that the pool may have committed, as the others stand now.
  virtual size_t Limit() = 0;
  // Takes that much in all, unless another process has taken it first.
  virtual bool Claim(size_t committed) = 0;
  virtual void Publish(size_t committed, size_t in_use) = 0;

  // These are called outside it.
  virtual void AfterGrowth() = 0;
  // Makes the figures exact and has the others give back their caches, so that a refusal is true.
  // It may stop as soon as `wanted` more bytes fit.
  virtual void Settle(size_t wanted) = 0;
  virtual Occupancy occupancy() const = 0;
  // Turns the pool's picture into the job's.
  virtual void Widen(PoolPicture& picture) = 0;

 protected:
  ~SharedBudget() = default;
};

}  // namespace mxpool
