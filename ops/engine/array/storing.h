// The one place that decides whether a value is stored or stays an expression. What a single read
// keeps for its own tiles is the planner's matter (ops/engine/plan/cost.h).
#pragma once

#include "ops/engine/expr/expr.h"

namespace mxpool {

// A value that is larger, and several times as large as what it is made from, is never stored
// unasked. Only shapes count, so that no choice of a kernel depends on the budget.
constexpr size_t kWideBytes = 16 * kMiB;
inline bool IsWide(const Expr& expr) { return expr.bytes() > kWideBytes; }

// What will become of a value.
enum class Use {
  kResult,     // unknown. It is stored if it is small and cheap, or ends a long chain
  kPart,       // likewise, but it would hold all of a stored array of `source_bytes`
  kBorrowed,   // it reads memory that others may write to
  kReadAgain,  // it will be read several times, as by a backward pass
  kAssigned,   // it will overwrite an array, and Ctrl-C waits for that
};

// The stored values if they are worth storing and there is room, and otherwise `expr`.
// `source_bytes` is the size of the stored data that it is made from.
MXPOOL_API ExprPtr Settled(const ExprPtr& expr, Use use, size_t source_bytes = 0);

}  // namespace mxpool
