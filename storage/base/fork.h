#pragma once

#include <atomic>
#include <new>

#include "storage/base/api.h"

namespace mxpool {

// Any of the three may be null. No code may hold the locks of two different handlers at once.
struct ForkHandlers {
  void (*before)();
  void (*in_parent)();
  void (*in_child)();
};

// Registers handlers to run around fork. Always returns true, so that a static initialiser can call
// it.
bool OnFork(ForkHandlers handlers);
// For the locks that the preloaded malloc takes, and so may be taken under any other. These run
// last before a fork and first after it.
bool OnForkInnermost(ForkHandlers handlers);

// Registers the library in the process's list of fork handlers, as the first OnFork also does.
// Handlers that register early run last before a fork, so the library then takes its locks after
// libmxnet's handler has let its threads finish with the pools. Safe to call before any static
// initialiser has run.
MXPOOL_API void JoinForkHandlers();

// Twice the number of forks between the first process and this one, and so always even.
MXPOOL_API unsigned ForkGeneration();

// Wraps a mutex that has too many instances for a fork handler to lock them all. A forked child
// finds it unlocked, whichever thread of the parent held it.
template <typename Mutex>
class ResetByFork {
 public:
  void lock() { Current().lock(); }
  bool try_lock() { return Current().try_lock(); }
  void unlock() {
    if (generation_ == ForkGeneration()) mutex_.unlock();
  }

 private:
  Mutex& Current() {
    const unsigned now = ForkGeneration();
    const unsigned resetting = now + 1;
    for (unsigned seen = generation_; seen != now; seen = generation_) {
      if (seen == resetting || !generation_.compare_exchange_strong(seen, resetting)) continue;
      new (&mutex_) Mutex;
      generation_ = now;
    }
    return mutex_;
  }

  std::atomic<unsigned> generation_{ForkGeneration()};
  Mutex mutex_;
};

}  // namespace mxpool
