#include "ops/engine/array/storing.h"

#include <algorithm>
#include <unordered_set>

#include "ops/engine/expr/dag.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/consumers.h"

namespace mxpool {
namespace {

// Computing a result this small costs about as little as building its expression, and releases the
// inputs.
constexpr size_t kSmallResultBytes = 16 * kKiB;
constexpr double kLittleWork = 1 << 22;
constexpr int kLongChain = 32;
// Storing a value pays if it would otherwise hold this many arrays of its own size. It is wide if
// it is this many times as large as its data, and a chain is cut only into pieces of this share of
// the budget.
constexpr size_t kSeveral = 4;
// Left lazy, a part this many times smaller would make the next write copy the whole array.
constexpr size_t kSmallPart = 8;
// In operations: beside the first a copy costs nothing, and the second takes up to seconds.
constexpr double kDearElement = 1 << 10;
constexpr double kLongWait = 0x1p34;

double DistinctBytesUnder(const ExprPtr& root) {
  std::unordered_set<const Buffer*> seen;
  double bytes = 0;
  for (const ExprPtr& expr : InputsFirst(root)) {
    const DenseArray* stored = StoredArray(*expr);
    if (stored != nullptr && seen.insert(stored->buffer().get()).second)
      bytes += static_cast<double>(stored->bytes());
  }
  return bytes;
}

bool IsCheapOrLong(const ExprPtr& root) {
  const Expr& expr = *root;
  const Bulk& bulk = expr.bulk();
  const size_t bytes = expr.bytes();
  if (bytes <= kSmallResultBytes && bulk.work * static_cast<double>(expr.shape().size()) <=
                                        kLittleWork + static_cast<double>(bulk.largest_held)) {
    return true;
  }
  if (bulk.depth >= Expr::kMaxDepth * 3 / 4) return true;
  const double many = static_cast<double>(kSeveral * bytes);
  if (bytes >= bulk.largest_held && bulk.held_bytes >= many && DistinctBytesUnder(root) >= many)
    return true;
  // A wide output stays lazy however many layers lead to it, and so do results computed from it.
  return bulk.depth >= kLongChain && bytes <= std::max(bulk.largest_held, Plan::kHostScratch) &&
         bulk.widest <= std::max(bulk.largest_held, Plan::kGpuScratch) &&
         bytes <= Pool::Get(expr.context()).budget() / kSeveral;
}

bool IsWorthStoring(const ExprPtr& expr, Use use, size_t source_bytes) {
  if (use == Use::kReadAgain) {
    return expr->AllInPlace() == nullptr &&
           expr->bytes() <= std::max(kWideBytes, kSeveral * source_bytes) &&
           expr->bytes() <= Pool::Get(expr->context()).room() / 2;
  }
  if (use == Use::kAssigned) {
    const double each = expr->bulk().arithmetic;
    return each >= kDearElement && each * static_cast<double>(expr->shape().size()) >= kLongWait &&
           expr->bytes() <= Pool::Get(expr->context()).room() / 2;
  }
  return use == Use::kBorrowed ||
         (use == Use::kPart && expr->bytes() <= source_bytes / kSmallPart) || IsCheapOrLong(expr);
}

}  // namespace

ExprPtr Settled(const ExprPtr& expr, Use use, size_t source_bytes) {
  if (expr->bulk().abstract) return expr;
  const double operations = expr->bulk().arithmetic * static_cast<double>(expr->shape().size());
  if (use == Use::kReadAgain && RefuseToCrawl::Applies(expr->bytes(), operations))
    return Stored(Materialize(expr, expr->context()));
  if (!IsWorthStoring(expr, use, source_bytes)) return expr;
  try {
    return Stored(Materialize(expr, expr->context()));
  } catch (const OutOfMemory&) {
    return expr;
  }
}

}  // namespace mxpool
