#pragma once

#include <mutex>

namespace mxpool {

// For a lock that is nearly always held for nanoseconds. A waiter backs off for a while before it
// sleeps, which spares the holder a system call and lets it keep its data in cache.
class SpinningMutex {
 public:
  void lock() {
    if (!mutex_.try_lock()) Wait();
  }
  void unlock() { mutex_.unlock(); }

 private:
  void Wait();

  std::mutex mutex_;
};

}  // namespace mxpool
