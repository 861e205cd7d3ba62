// How a process that is short of memory has the others give back their caches.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "storage/base/background.h"
#include "storage/device/host/process.h"
#include "storage/job/job.h"
#include "storage/job/share.h"

namespace mxpool {
namespace {

constexpr std::chrono::milliseconds kCountingInterval(50);
constexpr int kRestPerCount = 50;
constexpr std::chrono::milliseconds kCheckOnSilenceAfter(10);
constexpr std::chrono::seconds kLongestCall(2);

void Ring(std::atomic<uint32_t>& bell) {
  ++bell;
  syscall(SYS_futex, &bell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

// Returns false if the time ran out.
bool AwaitRing(std::atomic<uint32_t>& bell, uint32_t heard, std::chrono::milliseconds longest) {
  const timespec time{0, std::chrono::nanoseconds(longest).count()};
  return syscall(SYS_futex, &bell, FUTEX_WAIT, heard, &time, nullptr, 0) == 0 || errno != ETIMEDOUT;
}

}  // namespace

void Job::StartListening() {
  if (is_listening_.load(std::memory_order_relaxed) || is_listening_.exchange(true)) return;
  for (int account = 0; account < kMostAccounts; ++account) {
    const bool exists = account == kHostAccount || ledger_.accounts[account].identity != 0;
    member().rows[account].answered = exists ? ledger_.accounts[account].calls.load() : 0;
  }
  member().is_listening = StartInBackground("mxpool-job", [] { Get()->Listen(); });
}

void Job::Listen() {
  for (Clock::time_point next_count;;) {
    const uint32_t heard = ledger_.doorbell;
    for (int account = 0; account < kMostAccounts; ++account) {
      if (account != kHostAccount && ledger_.accounts[account].identity == 0) break;
      const uint32_t call = ledger_.accounts[account].calls;
      if (member().rows[account].answered == call) continue;
      Answer(account);
      member().rows[account].answered = call;
      Ring(ledger_.answer_bell);
    }
    if (AwaitRing(ledger_.doorbell, heard, kCountingInterval)) continue;

    footprint_.Estimate();
    const size_t at_worst =
        HostBytes() + ledger_.Sum([](const Member& each) { return each.may_be_copied.load(); });
    const bool matters = at_worst > budget() / 2 || ledger_.settings.is_watched;
    const bool is_stale = !footprint_.is_counted() || ledger_.SharedMemory() > 0;
    if (const Clock::time_point start = Clock::now(); matters && is_stale && start > next_count) {
      CountHost();
      next_count = Clock::now() + (Clock::now() - start) * kRestPerCount;
    }
  }
}

void Job::Answer(int account) {
  Share* share = shares_[account];
  if (share == nullptr || !share->is_usable()) return;
  try {
    share->pool().EmptyCache();
    if (account == kHostAccount) footprint_.Count();
    share->NoteLargest(share->pool().OwnPicture());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The device is lost, which its next user reports, or the process is ending.
  }
}

void Job::CallOthers(int account) {
  if (ledger_.Processes().size() < 2) return;
  const uint32_t call = ++ledger_.accounts[account].calls;
  Ring(ledger_.doorbell);
  const Clock::time_point deadline = Clock::now() + kLongestCall;
  for (bool is_silent = false; Clock::now() < deadline;) {
    const uint32_t heard = ledger_.answer_bell;
    bool is_awaited = false;
    ledger_.ForEachMember([&](int number, const Member& other) {
      if (number == number_ || !other.is_listening ||
          static_cast<int32_t>(other.rows[account].answered - call) >= 0) {
        return;
      }
      is_awaited |= !is_silent || !ReadProcessState(other.pid).value_or(ProcessState{}).is_stopped;
    });
    if (!is_awaited) return;
    is_silent = !AwaitRing(ledger_.answer_bell, heard, kCheckOnSilenceAfter);
    if (is_silent) ledger_.Reap();
  }
}

}  // namespace mxpool
