// The preloaded malloc calls the pools, and the pools call malloc. So a thread notes when it is
// inside them, and its requests then go to the system's allocator.
#pragma once

#include "storage/base/api.h"

namespace mxpool {

class MXPOOL_API InsidePools {
 public:
  InsidePools() { Enter(); }
  InsidePools(const InsidePools&) = delete;
  InsidePools& operator=(const InsidePools&) = delete;
  ~InsidePools() { Leave(); }

  // Until this is called nothing is noted, which spares each lock a thread-local access. No thread
  // may be inside at the time.
  static void StartNoting();
  static bool Now();

  static void Enter() {
    if (is_noted_) Add(1);
  }
  static void Leave() {
    if (is_noted_) Add(-1);
  }

 private:
  static void Add(int levels);
  static bool is_noted_;
};

// For every lock that serving a request may take.
template <typename Mutex>
class PoolMutex {
 public:
  void lock() {
    InsidePools::Enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    InsidePools::Leave();
  }

 private:
  Mutex mutex_;
};

}  // namespace mxpool
