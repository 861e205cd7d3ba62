// Keeps the spill files' mapped pages within what the budget leaves.
//
// When there are too many, all are unmapped. They stay in the kernel's file cache, so a hot page is
// back after a minor fault. A cold one is the kernel's to write out once and drop, like any file's.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>

#include "storage/base/reentry.h"

namespace mxpool {

class ResidentFiles {
 public:
  static ResidentFiles& Get();

  void Add(void* base, size_t bytes);
  void Remove(void* base);
  // Says how much is spilled. A thread watches while anything is.
  void SetSpilled(size_t bytes);

  void BeforeFork() { mutex_.lock(); }
  void AfterFork(bool is_child);

 private:
  void Watch();
  // Returns the mapped bytes of other files, which are all that is left.
  size_t UnmapAll();

  PoolMutex<std::mutex> mutex_;
  std::map<void*, size_t> mappings_;
  std::atomic<size_t> spilled_{0};
  std::atomic<bool> is_watched_{false};
};

}  // namespace mxpool
