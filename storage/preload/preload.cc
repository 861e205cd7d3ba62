#include "storage/preload/preload.h"

#include <unistd.h>

#include <cstdio>

#include "storage/job/refusals.h"

namespace mxpool::preload {

Job* job = nullptr;
Client* client = nullptr;

void Refuse(size_t bytes, const BlockOwner& owner) {
  const InsidePools inside;
  const OutOfMemory error = Pool::Get(Context::Cpu()).Refuse(bytes, owner);
  NoteRefusal(error.what());
  throw OutOfMemory(error);
}

namespace {

__attribute__((constructor)) void JoinTheJob() {
  const int error_number = errno;
  try {
    PrepareExec();
    job = Job::Join();
    if (job != nullptr) client = &Client::Named("malloc");
  } catch (const std::exception& error) {
    // Going on would break the budget.
    std::fprintf(stderr, "mxpool: %s cannot join its job: %s\n", program_invocation_short_name,
                 error.what());
    _exit(1);
  }
  errno = error_number;
}

}  // namespace
}  // namespace mxpool::preload
