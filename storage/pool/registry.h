// The process's pools: their default budgets, their traces, and their state across fork.
#pragma once

#include <memory>
#include <string>

#include "storage/pool/pool.h"

namespace mxpool {

class PoolRegistry {
 public:
  static Pool& Get(Context context);
  // Of the host's pool, and of the pools of integrated GPUs.
  static void EmptyHostMemoryCaches();

 private:
  friend class Recording;

  static std::unique_ptr<Pool> Create(Device& device);
  static void Attach(TraceWriter& trace);
  static void Detach(TraceWriter& trace);
  static void LockAll();
  static void UnlockAll();
  static void ResumeInChild();
  static const bool kForkHandlers;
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
