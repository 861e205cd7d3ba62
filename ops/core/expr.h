// An expression can write any region of its output, and say beforehand what scratch that takes.
// An operator is a subclass with these two rules. It reads its inputs through planner.h, and has
// no loop over tiles and no arithmetic about budgets of its own.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>

#include "ops/core/region.h"
#include "ops/core/workspace.h"
#include "storage/array/dense_array.h"

namespace mxpool {

class Expr;
using ExprPtr = std::shared_ptr<const Expr>;

// Immutable, and so safe to share between arrays and threads.
class MXPOOL_API Expr {
 public:
  // Evaluation recurses, so depth is bounded. Results are stored long before, if they fit.
  static constexpr int kMaxDepth = 256;

  virtual ~Expr() = default;

  // The operator that users would say made it. A literal.
  const char* name() const { return name_; }
  Context context() const { return context_; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  int depth() const { return depth_; }
  // Whether any input lies in borrowed or exported memory.
  bool reads_external() const { return reads_external_; }
  size_t BytesOf(const Region& region) const { return SizeOf(region) * SizeOf(dtype_); }

  // Must cover the operator's own scratch. For its inputs' an estimate will do, since Evaluate
  // cuts a request that finds too little. Must not look into the region's lists.
  virtual Scratch Needs(const Region& region) const = 0;
  // Queues the work on the workspace's stream. The region is not empty.
  virtual void Write(const Region& region, std::byte* out, Workspace workspace) const = 0;

  // The region's values, if they already lie somewhere as Write would lay them out.
  virtual const std::byte* InPlace(const Region& /*region*/) const { return nullptr; }
  const std::byte* AllInPlace() const { return InPlace(WholeRegion(shape_)); }
  // On the host: replaces the numbers of rows that are known to be zeros with kAbsent.
  virtual void MarkZeroRows(int64_t* /*rows*/, int64_t /*count*/) const {}

 protected:
  Expr(const char* name, Context context, const Shape& shape, DType dtype,
       std::initializer_list<const Expr*> inputs, bool external = false);

 private:
  const char* name_;
  Context context_;
  Shape shape_;
  DType dtype_;
  int depth_ = 1;
  bool reads_external_;
};

// The values in an array. Holding its buffer makes a later write to the array copy it first.
MXPOOL_API ExprPtr Stored(DenseArray array);

}  // namespace mxpool
