// Where in the user's program a request for memory comes from. Only an interpreter can tell.
#pragma once

#include <cstddef>
#include <string>

#include "storage/base/api.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// Larger requests are worth a walk up the stack.
constexpr size_t kLargeRequest = 256 * kKiB;

struct Caller {
  const char* line = nullptr;  // such as "train.py:12". It lives as long as the process
  bool is_import = false;      // a library is being imported, and no line of the user's is running
};

// The finder may be called on any thread, inside any allocation.
MXPOOL_API void SetCallerFinder(Caller (*find)());
MXPOOL_API Caller FindCaller();

// A copy that lives as long as the process. Equal texts share one.
MXPOOL_API const char* Interned(std::string text);

// ", made at train.py:12", or nothing for null.
std::string MadeAt(const char* line);

}  // namespace mxpool
