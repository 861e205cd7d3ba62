// The process's pools: their default budgets, their traces, and their state across fork.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "storage/pool/pool.h"

namespace mxpool {

class TraceWriter;

class PoolRegistry {
 public:
  static Pool& Get(Context context);
  // Has `make` create every later pool, by way of Create if it likes.
  static void SetMaker(std::unique_ptr<Pool> (*make)(Device&)) { make_ = make; }
  // Leaves MXPOOL_TRACE's file to another process, unless its name has "%p".
  static void YieldTrace() { yields_trace_ = true; }
  // With the budget that the environment sets, or else the default.
  static std::unique_ptr<Pool> Create(Device& device);
  // Empties the caches of the host's pool and of the pools of integrated GPUs.
  static void EmptyHostMemoryCaches();

  // Attaches the observer to every pool, including later ones. A forked child has no observers.
  static void Attach(PoolObserver& observer);
  static void Detach(PoolObserver& observer);
  // While an observer is attached, a keeper should hold no block that it can free at once.
  static bool IsObserved() { return is_observed_.load(std::memory_order_relaxed); }

 private:
  static void LockAll();
  static void UnlockAll();
  static void ResumeInChild();
  static const bool kForkHandlers;
  static inline bool yields_trace_ = false;
  static inline std::unique_ptr<Pool> (*make_)(Device&) = Create;
  static inline std::atomic<bool> is_observed_{false};
};

// Writes every pool's allocations and frees to a file, from construction until Finish.
class MXPOOL_API Recording {
 public:
  explicit Recording(const std::string& path);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  // Throws if any of the trace could not be written.
  void Finish();

 private:
  std::unique_ptr<TraceWriter> trace_;
  int process_;
};

}  // namespace mxpool
