#include "storage/job/refusals.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "storage/device/host/process.h"
#include "storage/job/job.h"

namespace mxpool {
namespace {

constexpr int kCrashSignals[] = {SIGABRT, SIGSEGV, SIGBUS, SIGILL};
// A later crash has some other cause.
constexpr time_t kSecondsToCrash = 10;

decltype(NotedRefusal::text) own_refusal;
std::atomic<time_t> refused_at{0};
std::atomic<pid_t> refused_in{0};
struct sigaction before_ours[NSIG];

void NoteFailure() {
  if (refused_in == getpid() && std::time(nullptr) - refused_at <= kSecondsToCrash) {
    NotedRefusal& noted = Job::Get()->ledger().before_crash;
    noted.text = own_refusal;
    noted.pid = getpid();
  }
}

void OnExit(int status, void* /*unused*/) {
  if (status != 0 && Job::Get()->ledger().unexplained.pid == getpid()) NoteFailure();
}

void OnCrash(int number, siginfo_t* cause, void* /*context*/) {
  NoteFailure();
  sigaction(number, &before_ours[number], nullptr);
  if (cause->si_code <= 0) raise(number);  // a fault comes again by itself
}

// Only after a refusal, so that a job that has none keeps its handlers as they are.
void WatchForCrash() {
  struct sigaction ours{};
  ours.sa_sigaction = OnCrash;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int number : kCrashSignals) sigaction(number, &ours, &before_ours[number]);
  on_exit(OnExit, nullptr);
}

}  // namespace

void NoteRefusal(std::string_view explanation) {
  const Job* job = Job::Get();
  if (job == nullptr) return;
  const InsidePools inside;
  const std::string text =
      NameOfThisProcess() + " was refused memory:\n" + std::string(explanation);
  const Ledger::Lock lock(job->ledger());
  own_refusal.Set(text);
  refused_at = std::time(nullptr);
  if (refused_in.exchange(getpid()) == 0) WatchForCrash();
  job->ledger().unexplained.text = own_refusal;
  job->ledger().unexplained.pid = getpid();
}

void NoteRefusalExplained() {
  if (pid_t self = getpid(); const Job* job = Job::Get())
    job->ledger().unexplained.pid.compare_exchange_strong(self, 0);
}

}  // namespace mxpool
