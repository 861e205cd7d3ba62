// A step and the maps, casts and broadcasts under it, as one formula. The chain ends at other kinds
// of step, at a step that something outside it reads too, under a broadcast, and where the formula
// is full. Its leaves are read as any input is, so they can be shared or kept.
#pragma once

#include "ops/engine/expr/readers.h"
#include "ops/engine/expr/survey.h"
#include "ops/families/elementwise/formula.h"

namespace mxpool {

// Reading the leaves recurses, so whatever has a large frame is not inlined.
class Chain {
 public:
  // A map or a cast computes the top step itself. Another kernel may only read it, and then takes
  // a formula in place of its input's values.
  enum class Top { kComputed, kRead };

  static Scratch Needs(const Expr& top, Top role, const Region& region, Survey& survey);

  [[gnu::noinline]] Chain(const Expr& top, Top role, const Readers* readers);

  void Write(const Region& region, std::byte* out, Workspace workspace);

  // Write's two halves. A formula is large, so it is made only once the recursion has returned. It
  // gives the region's values in row-major order.
  void ReadLeaves(const Region& region, Workspace& workspace);
  Formula FormulaOf(const Region& region) const;

 private:
  class Builder;

  struct Source {
    const Expr* expr;
    const std::byte* stored;  // all of its values, if they lie in one piece
    const std::byte* read;    // by ReadLeaves; null if the stored values serve
  };

  [[gnu::noinline]] void Run(const Region& region, std::byte* out, Stream& stream) const;
  bool IsRepeated(const Expr& expr) const { return expr.shape() != shape_; }
  [[gnu::noinline]] Region PartOf(const Source& source, const Region& region) const;
  bool IsWalked(const Source& source, const Region& region) const;

  const Shape& shape_;
  SmallVector<Source, Formula::kMaxLeaves> sources_;
  SmallVector<Formula::Step, Formula::kMaxSteps> steps_;
  double arithmetic_ = 0;  // for an element, in the steps that Evaluate does not count
};

}  // namespace mxpool
