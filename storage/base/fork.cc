#include "storage/base/fork.h"

#include <pthread.h>

#include <array>
#include <utility>

namespace mxpool {
namespace {

struct Group {
  bool Add(ForkHandlers handlers) {
    JoinForkHandlers();
    registered.at(count++) = handlers;
    return true;
  }

  void Run(void (*ForkHandlers::*stage)()) const {
    for (const ForkHandlers& handlers : registered) {
      if (handlers.*stage != nullptr) (handlers.*stage)();
    }
  }

  std::array<ForkHandlers, 12> registered{};
  size_t count = 0;
};

Group outer;
Group innermost;
unsigned generation = 0;

void RunBefore() {
  outer.Run(&ForkHandlers::before);
  innermost.Run(&ForkHandlers::before);
}

template <void (*ForkHandlers::*kStage)()>
void RunAfter() {
  innermost.Run(kStage);
  outer.Run(kStage);
}

}  // namespace

void JoinForkHandlers() {
  static bool joined = false;
  if (std::exchange(joined, true)) return;
  pthread_atfork(RunBefore, RunAfter<&ForkHandlers::in_parent>, [] {
    generation += 2;
    RunAfter<&ForkHandlers::in_child>();
  });
}

unsigned ForkGeneration() { return generation; }

bool OnFork(ForkHandlers handlers) { return outer.Add(handlers); }

bool OnForkInnermost(ForkHandlers handlers) { return innermost.Add(handlers); }

}  // namespace mxpool
