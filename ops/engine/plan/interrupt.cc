#include "ops/engine/plan/interrupt.h"

#include <atomic>

namespace mxpool {
namespace {

std::atomic<InterruptCheck> installed{nullptr};
thread_local int deferrals = 0;

}  // namespace

void SetInterruptCheck(InterruptCheck check) { installed = check; }

void CheckInterrupt() {
  if (const InterruptCheck check = installed; check != nullptr && deferrals == 0) check();
}

DeferInterrupts::DeferInterrupts() { ++deferrals; }

DeferInterrupts::~DeferInterrupts() { --deferrals; }

}  // namespace mxpool
