#include "storage/base/background.h"

#include <pthread.h>

#include <csignal>

#include "storage/base/reentry.h"

namespace mxpool {

bool StartInBackground(const char* name, void (*work)()) {
  const InsidePools inside;
  const auto run = [](void* function) -> void* {
    const InsidePools always;
    reinterpret_cast<void (*)()>(function)();
    return nullptr;
  };
  sigset_t all{};
  sigset_t before{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const bool has_started =
      pthread_create(&thread, nullptr, run, reinterpret_cast<void*>(work)) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (has_started) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  return has_started;
}

}  // namespace mxpool
