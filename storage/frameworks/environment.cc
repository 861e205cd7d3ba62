#include "storage/frameworks/environment.h"

#include <dmlc/logging.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "storage/base/text.h"
#include "storage/frameworks/spill_files.h"
#include "storage/frameworks/summary.h"
#include "storage/job/census.h"
#include "storage/job/job.h"

namespace mxpool {
namespace {

void PrintSummaryAtExit() {
  Census::Start();
  static const pid_t process = getpid();
  std::atexit([] {
    try {
      if (getpid() == process) std::fprintf(stderr, "%s\n", Summary().c_str());
    } catch (const Error& error) {
      LOG(WARNING) << "mxpool: " << error.what();
    }
  });
}

}  // namespace

void FollowClientEnvironment() {
  static std::atomic<bool> is_followed{false};
  if (is_followed) return;
  const bool wants_summary = IntegerEnvironment("MXPOOL_SUMMARY", 0, 1).value_or(0) != 0;
  if (const std::optional<std::string> folder = Environment("MXPOOL_SPILL_DIR")) {
    SpillFiles::Get().SetFolder(SpillFiles::CheckedFolder(*folder));
  } else if (const Job* job = Job::Get()) {
    SpillFiles::Get().SetFolder(job->ledger().settings.spill_folder.c_str());
  }
  if (!is_followed.exchange(true) && wants_summary) PrintSummaryAtExit();
}

void SpillTo(const std::string& folder) {
  FollowClientEnvironment();
  SpillFiles::Get().SetFolder(SpillFiles::CheckedFolder(folder));
}

}  // namespace mxpool
