// Threads run one after another as plain calls. The first to reach a barrier or a shuffle stays on
// the main stack and runs the rest as fibers, so kernels that never synchronise pay nothing.
#include "tests/cuda_emulator/block.h"

#include <emulated_ptx.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "tests/cuda_emulator/memory.h"
#include "tests/cuda_emulator/poison.h"
#include "tests/cuda_emulator/streams.h"

// The sanitizers cannot follow a change of stacks, and callers must not trust registers across one.
#define UNSANITIZED __attribute__((noipa, no_sanitize("address", "thread")))

namespace cuda_emulator {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr int kLanes = 32;

enum class State { kNew, kRunnable, kAtBlockBarrier, kAtWarpBarrier, kDone };

struct Thread {
  State state;
  int line;
  unsigned mask;  // or a vote
  Exchange exchange;
};

// For __builtin_setjmp, which spares the system call that swapcontext makes.
using Place = void* [5];

struct Fiber {
  Place start;
  Place paused;
  bool is_midway = false;
  char stack[kStackBytes];
};

const std::function<void()>* body;
Thread threads[kMaxThreads];
void* offered[kMaxThreads];
std::unique_ptr<Fiber> fibers[kMaxThreads];
Place scheduler;
int num_threads;
thread_local int running = -1;
int leader;  // the thread on the main stack, once there are fibers
int votes;
bool reversed;
uint64_t serial;
alignas(16) std::byte dynamic_shared[kMostSharedBytes];

int InOrder(int i) { return reversed ? num_threads - 1 - i : i; }

void Become(int number) {
  running = number;
  threadIdx = Coordinates(number, blockDim);
}

UNSANITIZED void Jump(Place to) { __builtin_longjmp(to, 1); }

UNSANITIZED void Switch(Place from, Place to) {
  if (__builtin_setjmp(from) == 0) Jump(to);
}

// Never returns, so that every later thread can start from its frame.
UNSANITIZED void FiberMain() {
  if (__builtin_setjmp(fibers[running]->start) != 0) {
    (*body)();
    threads[running].state = State::kDone;
  }
  Jump(scheduler);
}

UNSANITIZED void MakeFiber(int number) {
  fibers[number].reset(new Fiber);  // NOLINT(modernize-make-unique): leaves the stack untouched
  ucontext_t context;
  getcontext(&context);
  const size_t stagger = number % 64 * 320;  // keeps the stacks out of each other's cache sets
  context.uc_stack = {fibers[number]->stack, 0, kStackBytes - stagger};
  makecontext(&context, FiberMain, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

void Resume(int number) {
  Become(number);
  if (fibers[number] == nullptr) MakeFiber(number);
  const bool is_new = threads[number].state == State::kNew;
  Fiber& fiber = *fibers[number];
  // A fault abandons a block's threads, whose frames stay poisoned.
  if (is_new && fiber.is_midway) ASAN_UNPOISON_MEMORY_REGION(fiber.stack, kStackBytes);
  threads[number].state = State::kRunnable;
  fiber.is_midway = true;
  Switch(scheduler, is_new ? fiber.start : fiber.paused);
  fiber.is_midway = threads[number].state != State::kDone;
}

bool ReleaseWarp(int number) {
  const Thread first = threads[number];
  const int base = number - number % kLanes;
  if ((first.mask >> number % kLanes & 1) == 0) return false;
  for (unsigned rest = first.mask; rest != 0; rest &= rest - 1) {
    const int other = base + __builtin_ctz(rest);
    if (other >= num_threads || threads[other].state != State::kAtWarpBarrier ||
        threads[other].line != first.line || threads[other].mask != first.mask) {
      return false;
    }
  }
  if (first.exchange != nullptr) first.exchange(offered + base, first.mask);
  for (unsigned rest = first.mask; rest != 0; rest &= rest - 1)
    threads[base + __builtin_ctz(rest)].state = State::kRunnable;
  return true;
}

// Runs the first warp that can run, as far as it can. So warps drift as far apart as their barriers
// allow, and a missing one shows.
bool RunAWarp() {
  for (int first = 0; first < num_threads; first += kLanes) {
    const int end = std::min(first + kLanes, num_threads);
    for (bool moved = true; moved;) {
      moved = false;
      for (int i = first; i < end; ++i) {
        const State state = threads[InOrder(i)].state;
        if (InOrder(i) != leader && (state == State::kNew || state == State::kRunnable))
          Resume(InOrder(i));
      }
      for (int i = first; i < end; ++i) {
        if (threads[InOrder(i)].state == State::kAtWarpBarrier && ReleaseWarp(InOrder(i)))
          moved = true;
      }
      if (threads[leader].state == State::kRunnable) return true;
    }
  }
  return false;
}

// Until the leader can go on, or all are done.
void RunOthers() {
  while (!RunAWarp()) {
    Thread* const end = threads + num_threads;
    if (std::all_of(threads, end, [](const Thread& each) { return each.state == State::kDone; }))
      return;
    const int line = threads[0].line;
    if (!std::all_of(threads, end, [&](const Thread& each) {
          return each.state == State::kAtBlockBarrier && each.line == line;
        })) {
      Fault(cudaErrorLaunchFailure, "a barrier or a shuffle was not reached by all of its threads");
    }
    votes = static_cast<int>(
        std::count_if(threads, end, [](const Thread& each) { return each.mask != 0; }));
    std::for_each(threads, end, [](Thread& each) { each.state = State::kRunnable; });
    return;
  }
}

void Wait(const Thread& waiting) {
  const int self = running;
  if (leader < 0) {
    leader = self;
    for (int i = 0; i < num_threads; ++i) {
      threads[i].state = (i < self) != reversed ? State::kDone : State::kNew;
    }
  }
  threads[self] = waiting;
  if (self != leader) return Switch(fibers[self]->paused, scheduler);
  RunOthers();
  Become(self);
}

struct Shuffled {
  unsigned value;
  unsigned source_lane;
  unsigned received;
};

void ExchangeWords(void* const* lanes, unsigned mask) {
  for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
    auto& own = *static_cast<Shuffled*>(lanes[__builtin_ctz(rest)]);
    if (own.source_lane >= kLanes || (mask >> own.source_lane & 1) == 0)
      Fault(cudaErrorLaunchFailure, "a shuffle reads a lane that takes no part");
    own.received = static_cast<const Shuffled*>(lanes[own.source_lane])->value;
  }
}

}  // namespace

void RunBlock(const std::function<void()>& thread, size_t shared_bytes, bool backwards) {
  constexpr size_t kGuard = 256;
  body = &thread;
  num_threads = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  reversed = backwards;
  leader = -1;
  ++serial;
  const size_t guarded = std::min(shared_bytes + kGuard, sizeof(dynamic_shared));
  std::memset(dynamic_shared, kFreshByte, guarded);
  for (int i = 0; i < num_threads && leader < 0; ++i) {
    Become(InOrder(i));
    thread();
  }
  if (leader >= 0) {
    threads[leader].state = State::kDone;
    RunOthers();
  }
  if (std::any_of(dynamic_shared + shared_bytes, dynamic_shared + guarded,
                  [](std::byte byte) { return byte != std::byte{kFreshByte}; })) {
    Fault(cudaErrorIllegalAddress, "a kernel wrote past its dynamic shared memory");
  }
  running = -1;
}

int RunningThread() { return running; }
void AbandonBlock() { running = -1; }
uint64_t BlockSerial() { return serial; }

int BlockBarrier(bool vote, int line) {
  Wait({State::kAtBlockBarrier, line, vote ? 1U : 0U, nullptr});
  return votes;
}

void WarpBarrier(unsigned mask, void* own, Exchange exchange, int line) {
  offered[running] = own;
  Wait({State::kAtWarpBarrier, line, mask, exchange});
}

void ExchangeVotes(void* const* lanes, unsigned mask) {
  bool any = false;
  for (unsigned rest = mask; rest != 0; rest &= rest - 1)
    any = any || *static_cast<int*>(lanes[__builtin_ctz(rest)]) != 0;
  for (unsigned rest = mask; rest != 0; rest &= rest - 1)
    *static_cast<int*>(lanes[__builtin_ctz(rest)]) = any ? 1 : 0;
}

unsigned Shuffle(unsigned mask, unsigned value, unsigned source_lane, int line) {
  Shuffled own{value, source_lane, 0};
  WarpBarrier(mask, &own, ExchangeWords, line);
  return own.received;
}

}  // namespace cuda_emulator

std::byte* mxpool::DynamicShared() { return cuda_emulator::dynamic_shared; }
