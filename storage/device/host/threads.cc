#include "storage/device/host/threads.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "storage/base/error.h"
#include "storage/base/fork.h"
#include "storage/base/text.h"
#include "storage/device/host/machine.h"

namespace mxpool {
namespace {

// Waking a thread costs as much as a small tile, so workers spin across the gap between tiles.
constexpr std::chrono::microseconds kSpinTime{200};

template <typename Condition>
bool SpinUntil(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (condition()) return true;
      hwy::Pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Where no processor is idle, Linux tends to wake a worker on that of the thread that called it,
// and takes milliseconds to part the two. Another library's spinning threads are enough for that.
void LeaveProcessor(int processor) {
  cpu_set_t allowed;
  if (processor < 0 || sched_getcpu() != processor ||
      sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return;
  }
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

struct Job {
  int64_t count;
  int64_t grain;
  int threads;
  detail::RangeFunction run;
  const void* body;
  std::atomic<int64_t> next{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr error = nullptr;  // the first that the body threw

  void Work() noexcept {
    try {
      TakeRanges();
    } catch (...) {
      next = count;
      if (!has_failed.exchange(true)) error = std::current_exception();
    }
  }

  // Ranges shrink as the work runs out: long runs for the prefetchers first, then an even finish.
  void TakeRanges() {
    int64_t begin = next.load(std::memory_order_relaxed);
    while (begin < count) {
      const int64_t left = count - begin;
      const int64_t length = std::min(left, std::max(grain, left / (int64_t{2} * threads)));
      if (next.compare_exchange_weak(begin, begin + length, std::memory_order_relaxed)) {
        run(body, begin, begin + length);
        begin = next.load(std::memory_order_relaxed);
      }
    }
  }
};

// Runs one job at a time. A caller that finds the team busy does its own job alone.
class Team {
 public:
  void Run(Job& job) {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      job.run(job.body, 0, job.count);
      return;
    }
    Hire(job.threads - 1);
    wanted_ = job.threads - 1;
    job_ = &job;
    ++generation_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      callers_processor_ = sched_getcpu();
      wake_.notify_all();
    }
    job.Work();
    job_ = nullptr;
    while (!SpinUntil([&] { return working_ == 0; })) std::this_thread::yield();
    busy_.store(false, std::memory_order_release);
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  void Hire(int workers) {
    if (hired_ >= workers) return;
    // Workers inherit this mask, which leaves Ctrl-C to the program's own threads.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    try {
      for (; hired_ < workers; ++hired_) std::thread(&Team::Serve, this, hired_).detach();
    } catch (const std::system_error&) {
      hired_ = kMaxThreads;  // the system allows no more; those we have do the work
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void Serve(int number) {
    pthread_setname_np(pthread_self(), "mxpool");
    for (uint64_t seen = 0;;) {
      const auto called = [&] { return generation_ != seen && number < wanted_; };
      if (!SpinUntil(called)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, called);
        --sleepers_;
        const int taken = callers_processor_;
        lock.unlock();
        LeaveProcessor(taken);
      }
      seen = generation_;
      ++working_;
      if (Job* job = job_) job->Work();
      --working_;
    }
  }

  std::atomic<bool> busy_{false};
  int hired_ = 0;
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> generation_{0};
  std::atomic<int> wanted_{0};
  std::atomic<int> working_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  int callers_processor_ = -1;
  std::condition_variable wake_;
};

std::atomic<int> num_threads{0};
std::atomic<Team*> team{nullptr};

// A forked child has none of the workers, so it abandons their team and starts another.
const bool kForkHandler = OnFork({nullptr, nullptr, [] { team = nullptr; }});

Team& GetTeam() {
  Team* current = team;
  if (current != nullptr) return *current;
  auto fresh = std::make_unique<Team>();
  return team.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

}  // namespace

int NumThreads() {
  if (num_threads == 0) {
    const std::optional<int> asked = IntegerEnvironment("MXPOOL_NUM_THREADS", 1, kMaxThreads);
    int unset = 0;
    num_threads.compare_exchange_strong(
        unset, asked ? *asked : std::min(ReadUsableProcessors(), kMaxThreads));
  }
  return num_threads;
}

void SetNumThreads(int64_t count) {
  if (count < 1 || count > kMaxThreads) {
    throw InvalidArgument(
        StrCat("the number of threads must be from 1 to ", kMaxThreads, ", not ", count));
  }
  num_threads = static_cast<int>(count);
}

void detail::RunInParallel(int64_t count, int64_t grain, RangeFunction run, const void* body) {
  const auto threads = static_cast<int>(std::min<int64_t>(NumThreads(), count / grain));
  if (threads <= 1) {
    run(body, 0, count);
    return;
  }
  Job job{count, grain, threads, run, body};
  GetTeam().Run(job);
}

}  // namespace mxpool
