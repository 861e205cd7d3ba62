// libmxpool_preload: `mxpool run` loads it into every process of a job, ahead of the C library.
#pragma once

#include <dlfcn.h>

#include <atomic>

#include "storage/frameworks/client.h"
#include "storage/job/job.h"

#define MXPOOL_INTERPOSE extern "C" __attribute__((visibility("default")))

namespace mxpool::preload {

// Both are null until the process has joined its job, and stay so outside one.
extern Job* job;
extern Client* client;

// Whether a request on this thread may go to the pools.
inline bool MayServe() { return client != nullptr && !InsidePools::Now(); }

// The definition that ours hides: the C library's, or that of a library that the user preloads.
template <typename Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  Function* get() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr)
      function_ = function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return function;
  }
  template <typename... Arguments>
  auto operator()(Arguments... arguments) {
    return get()(arguments...);
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

// Throws, and leaves the explanation for the command to print.
[[noreturn]] void Refuse(size_t bytes, const BlockOwner& owner);

// Looks up now what a child of vfork could not.
void PrepareExec();

}  // namespace mxpool::preload
