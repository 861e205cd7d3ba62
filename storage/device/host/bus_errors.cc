#include "storage/device/host/bus_errors.h"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "storage/base/arithmetic.h"

namespace mxpool {
namespace {

RangeList guarded;
struct sigaction previous{};

void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  const bool was_sent = info->si_code <= 0;
  RangeList::Range* range = was_sent ? nullptr : guarded.Find(AddressOf(info->si_addr));
  if (range != nullptr) range->mark = 1;
  if (range == nullptr ||
      mmap(PointerTo(range->begin), range->bytes, PROT_READ,
           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    // Restore the previous handler. The fault repeats on return, and then reaches that handler.
    const struct sigaction next = std::exchange(previous, {});
    sigaction(signal, &next, nullptr);
    if (was_sent) raise(signal);
  }
  errno = saved_errno;
}

// Runs for each new mapping, since a library loaded meanwhile may have installed its own handler.
void InstallHandler() {
  struct sigaction ours{};
  ours.sa_sigaction = OnBusError;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  struct sigaction replaced{};
  if (sigaction(SIGBUS, &ours, &replaced) == 0 && replaced.sa_sigaction != OnBusError)
    previous = replaced;
}

}  // namespace

BusErrorGuard::BusErrorGuard(const void* mapping, size_t bytes)
    : range_(guarded.Add(AddressOf(mapping), bytes)) {
  InstallHandler();
}

}  // namespace mxpool
