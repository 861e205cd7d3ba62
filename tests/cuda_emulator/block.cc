// Threads run one after another as plain calls. The first to reach a barrier or a shuffle stays on
// the main stack and runs the rest as fibers, so kernels that never synchronise pay nothing.
#include "tests/cuda_emulator/block.h"

#include <ucontext.h>

#include <algorithm>
#include <memory>

#include "tests/cuda_emulator/streams.h"

namespace cuda_emulator {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr int kMaxThreads = 1024;

enum class State { kNew, kRunnable, kAtBarrier, kAtShuffle, kDone };

struct Thread {
  State state;
  int line;
  unsigned mask;
  unsigned source_lane;
  uint64_t offered;
  uint64_t received;
};

struct Fiber {
  ucontext_t context;
  char stack[kStackBytes];
};

const std::function<void()>* body;
Thread threads[kMaxThreads];
std::unique_ptr<Fiber> fibers[kMaxThreads];
ucontext_t scheduler;
int num_threads;
int running;
int leader;  // the thread on the main stack, once there are fibers
bool reversed;

int InOrder(int i) { return reversed ? num_threads - 1 - i : i; }

void Become(int number) {
  running = number;
  threadIdx = Coordinates(number, blockDim);
}

void Resume(int number) {
  if (fibers[number] == nullptr) fibers[number].reset(new Fiber);  // NOLINT: leaves it untouched
  Fiber& fiber = *fibers[number];
  if (threads[number].state == State::kNew) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack, 0, kStackBytes};
    fiber.context.uc_link = &scheduler;
    void (*const entry)() = [] {
      (*body)();
      threads[running].state = State::kDone;
    };
    makecontext(&fiber.context, entry, 0);
  }
  threads[number].state = State::kRunnable;
  Become(number);
  swapcontext(&scheduler, &fiber.context);
}

bool ReleaseShuffle(int number) {
  const Thread first = threads[number];
  Thread* warp = threads + (number - number % 32);
  const auto takes_part = [&](unsigned lane) { return lane < 32 && (first.mask >> lane & 1) != 0; };
  for (unsigned lane = 0; lane < 32; ++lane) {
    if (takes_part(lane) &&
        (warp + lane >= threads + num_threads || warp[lane].state != State::kAtShuffle ||
         warp[lane].line != first.line || !takes_part(warp[lane].source_lane))) {
      return false;
    }
  }
  for (unsigned lane = 0; lane < 32; ++lane) {
    if (!takes_part(lane)) continue;
    warp[lane].received = warp[warp[lane].source_lane].offered;
    warp[lane].state = State::kRunnable;
  }
  return takes_part(number % 32);
}

// Every thread is waiting or done. Lets go those whose partners have all come.
void Release() {
  bool released = false;
  for (int i = 0; i < num_threads; ++i) {
    if (threads[i].state == State::kAtShuffle && ReleaseShuffle(i)) released = true;
  }
  if (released) return;
  const int line = threads[0].line;
  if (!std::all_of(threads, threads + num_threads, [&](const Thread& thread) {
        return thread.state == State::kAtBarrier && thread.line == line;
      })) {
    Fault(cudaErrorLaunchFailure, "a barrier or a shuffle was not reached by all of its threads");
  }
  std::for_each(threads, threads + num_threads, [](Thread& t) { t.state = State::kRunnable; });
}

void RunFibers() {
  for (int i = 0; i < num_threads; ++i) {
    const State state = threads[InOrder(i)].state;
    if (InOrder(i) != leader && (state == State::kNew || state == State::kRunnable)) {
      Resume(InOrder(i));
    }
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
  if (self != leader) {
    swapcontext(&fibers[self]->context, &scheduler);
    return;
  }
  while (threads[self].state != State::kRunnable) {
    RunFibers();
    Release();
  }
  Become(self);
}

}  // namespace

void RunBlock(const std::function<void()>& thread, bool backwards) {
  body = &thread;
  num_threads = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  reversed = backwards;
  leader = -1;
  for (int i = 0; i < num_threads && leader < 0; ++i) {
    Become(InOrder(i));
    thread();
  }
  if (leader < 0) return;
  threads[leader].state = State::kDone;
  const auto is_done = [](const Thread& each) { return each.state == State::kDone; };
  for (RunFibers(); !std::all_of(threads, threads + num_threads, is_done); RunFibers()) Release();
}

void BlockBarrier(int line) { Wait({State::kAtBarrier, line, 0, 0, 0, 0}); }

uint64_t Shuffle(unsigned mask, uint64_t value, unsigned source_lane, int line) {
  Wait({State::kAtShuffle, line, mask, source_lane, value, 0});
  return threads[running].received;
}

}  // namespace cuda_emulator
