// The memory of this process that no hook has seen: small objects, written pages of private
// mappings, shared memory, and allocators that call mmap themselves. It is measured, and written
// to the process's row. What the interpreter and the imports of libraries take is left out.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

#include "storage/base/fork.h"
#include "storage/job/ledger.h"

namespace mxpool {

class Footprint {
 public:
  void Start(Member& member);
  void StartInChild(Member& member);
  void NoteFork();
  bool shares_pages() const { return shares_pages_; }

  // Takes microseconds, and errs high: the pool's newly touched pages count a second time.
  void Estimate();
  // Exact, in time proportional to the memory.
  void Count();
  bool is_counted() const;

  // Measuring pauses during an import, until that ends or proves to be the user's own code.
  void BeginImport();
  void EndImport(bool is_library);
  void Resume() { is_paused_ = false; }
  bool is_paused() const { return is_paused_; }
  // Calls all that the process holds now idle.
  void ForgiveAll();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t Unpooled(int64_t anonymous) const;
  int64_t AnonymousLessPool() const;

  Member* member_ = nullptr;
  ResetByFork<std::mutex> mutex_;
  std::atomic<bool> is_paused_{false};
  std::atomic<bool> shares_pages_{false};
  std::atomic<Clock::time_point> estimated_at_{};
  int64_t idle_ = 0;
  int64_t at_fork_ = 0;
  // The resident pages that are the pool's or other processes', as last counted.
  size_t discount_ = 0;
  size_t given_back_by_then_ = 0;
  size_t faulted_by_then_ = 0;
  int64_t before_import_ = 0;
};

}  // namespace mxpool
