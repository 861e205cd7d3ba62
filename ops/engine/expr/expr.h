// An expression can write any region of its output, and say beforehand what scratch that takes.
// Each node is a kind, typed settings and inputs (primitive.h). It reads its inputs through
// planner.h, and has no arithmetic about budgets of its own.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/engine/expr/float_lines.h"
#include "ops/engine/expr/kind.h"
#include "ops/engine/expr/workspace.h"
#include "ops/engine/region/region.h"
#include "storage/array/dense_array.h"

namespace mxpool {

class Survey;

// Estimates of an expression's size and cost. A shared node counts once for each path to it.
struct Bulk {
  int depth = 1;
  double nodes = 1;
  double work = 1;  // stored elements that one element depends on
  // Operations for one element: in this node alone, and including its inputs. A node that only
  // passes values on counts none.
  double own_arithmetic = 0;
  double arithmetic = 0;
  double held_bytes = 0;
  size_t largest_held = 0;
  size_t widest = 0;      // the bytes of its largest step
  bool external = false;  // some input lies in borrowed or exported memory
  bool abstract = false;  // some input is a Placeholder, so the expression must never be computed
  bool reuses_columns = false;  // many rows of a few columns cost little more than one row
  int64_t whole_lines = 0;      // the longest line that some step can only compute whole
  std::shared_ptr<const std::vector<const MappedFile*>> files;  // the files it reads, or null
};

// What every node has, whatever its kind.
struct NodeSpec {
  Context context;
  Shape shape;
  DType dtype;
  std::vector<ExprPtr> inputs;
  const char* origin = nullptr;  // a literal; null for the kind's own
};

// Immutable, and so safe to share between arrays and threads.
class MXPOOL_API Expr : public std::enable_shared_from_this<Expr> {
 public:
  // Evaluation recurses, so depth is bounded. Results that fit in memory are stored long before
  // they reach this depth.
  static constexpr int kMaxDepth = 256;

  virtual ~Expr() = default;

  const Kind& kind() const { return kind_; }
  template <typename Op>
  bool Is() const {
    return &kind_ == &Op::kKind;
  }
  // The typed settings, or null for a node of another kind. Defined in primitive.h.
  template <typename Op>
  const Op* As() const;
  virtual std::vector<int64_t> SettingsAsNumbers() const = 0;
  virtual std::vector<std::string> SettingsAsText() const = 0;

  // The name of the operator that users would say made this node, for error messages. A literal.
  const char* origin() const { return node_.origin; }
  Context context() const { return node_.context; }
  const Shape& shape() const { return node_.shape; }
  DType dtype() const { return node_.dtype; }
  const std::vector<ExprPtr>& inputs() const { return node_.inputs; }
  const Expr& input(size_t number = 0) const { return *node_.inputs[number]; }
  const Bulk& bulk() const { return bulk_; }
  size_t bytes() const { return shape().size() * SizeOf(dtype()); }
  size_t BytesOf(const Region& region) const { return SizeOf(region) * SizeOf(dtype()); }

  // Throws if a mapped file that the expression reads has changed. Consumers call this before and
  // after reading.
  void CheckFiles() const;

  // The same node over other inputs, each of the device, shape and dtype of the one it replaces.
  // The parts of a sparse array must stay stored, and a csr operand must stay csr.
  ExprPtr WithInputs(std::vector<ExprPtr> replacements) const;

  // The rules of a primitive follow. Those that most primitives can do without have a default.

  // The scratch that Write needs for the region. It must cover the operator's own scratch. For the
  // inputs' scratch an estimate will do, since Evaluate splits a request that finds too little.
  // Must not look into the region's lists.
  virtual Scratch Needs(const Region& region, Survey& survey) const = 0;
  // Queues the work on the workspace's stream. The region is not empty.
  virtual void Write(const Region& region, std::byte* out, Workspace workspace) const = 0;

  // Returns a box of input `number` that holds everything that `box` reads. Neither box has lists.
  // Only for a primitive that rearranges values and whose Needs names typical regions of its
  // inputs, not the real ones.
  virtual std::optional<Region> Footprint(size_t /*number*/, const Region& /*box*/) const {
    return std::nullopt;
  }

  // A slice's values by a cheaper way than computing that region, or null.
  virtual ExprPtr Narrowed(const Region& /*ranges*/) const { return nullptr; }
  // The same for a transpose. The result's Needs and Write stand in for the transpose's.
  virtual ExprPtr Transposed(const Dims& /*order*/) const { return nullptr; }

  // The region's values, if they already lie somewhere as Write would lay them out.
  virtual const std::byte* InPlace(const Region& /*region*/) const { return nullptr; }
  const std::byte* AllInPlace() const { return InPlace(WholeRegion(shape())); }
  // For a matrix of floats on the host: its rows in memory, if they can be read from there with no
  // work but widening.
  virtual std::optional<FloatLines> AsLines() const { return std::nullopt; }
  // On the host: replaces the numbers of rows that are known to be zeros with kAbsent.
  virtual void MarkZeroRows(int64_t* /*rows*/, int64_t /*count*/) const {}

 protected:
  Bulk& mutable_bulk() { return bulk_; }

 private:
  // Private, because As() assumes that every Expr is a Primitive<Op>.
  template <typename Op>
  friend class Primitive;
  Expr(const Kind& kind, NodeSpec node, double reads);

  const Kind& kind_;
  NodeSpec node_;
  Bulk bulk_;
};

}  // namespace mxpool
