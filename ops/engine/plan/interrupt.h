#pragma once

#include "storage/base/api.h"

namespace mxpool {

// A check that runs between tiles on the reading thread, and stops the read by throwing.
using InterruptCheck = void (*)();

MXPOOL_API void SetInterruptCheck(InterruptCheck check);
void CheckInterrupt();

// While an instance lives, its thread is not interrupted. For work that must not be left half done.
class DeferInterrupts {
 public:
  DeferInterrupts();
  DeferInterrupts(const DeferInterrupts&) = delete;
  DeferInterrupts& operator=(const DeferInterrupts&) = delete;
  ~DeferInterrupts();
};

}  // namespace mxpool
