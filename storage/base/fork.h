#pragma once

#include "storage/base/api.h"

namespace mxpool {

// Any may be null. No code may hold the locks of two different handlers at once.
struct ForkHandlers {
  void (*before)();
  void (*in_parent)();
  void (*in_child)();
};

// For static initialisers. Always true.
bool OnFork(ForkHandlers handlers);

// Takes the library's place among the process's fork handlers, which the first OnFork does too.
// An early place locks last, after libmxnet's handler has let its threads finish with the pools.
// Safe to call before any static initialiser has run.
MXPOOL_API void JoinForkHandlers();

}  // namespace mxpool
