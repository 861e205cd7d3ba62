#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// What an operator asks of another expression.
struct TracedRead {
  ExprPtr expr;
  Region region;
  bool is_reread = false;
};

// One walk over an expression that finds the scratch a request needs. Operators ask the survey
// about their inputs. It visits a shared node once, and notes what the memo should hold (memo.h).
class MXPOOL_API Survey : public Blocks {
 public:
  using Shared = std::unordered_map<const Expr*, size_t>;
  // The steps that a read has stored (kept.h), each with whether it is stored whole.
  using KeptSteps = std::unordered_map<const Expr*, bool>;

  // Lists the reads that `ask` makes of costly steps, which take more than one operation an
  // element. Nothing under those steps is visited.
  static std::vector<TracedRead> Trace(int64_t block_multiplier, const Readers* readers,
                                       const std::function<void(Survey&)>& ask);
  static bool IsCostly(const Expr& expr) { return expr.bulk().arithmetic > 1; }

  // With a `scratch_limit`, each input of the surveyed node counts for at most that limit, or for
  // the least scratch in which Evaluate can compute it piece by piece, if that is more.
  explicit Survey(int64_t block_multiplier, std::optional<Scratch> scratch_limit = std::nullopt,
                  const KeptSteps* kept = nullptr, const Readers* readers = nullptr)
      : Blocks(block_multiplier), kept_(kept), readers_(readers), scratch_limit_(scratch_limit) {}

  // The scratch for an Evaluate, for a Read, and for a Read that the next tile or block is likely
  // to repeat.
  Scratch ToEvaluate(const Expr& expr, const Region& region);
  Scratch ToRead(const Expr& expr, const Region& region);
  Scratch ToReread(const Expr& expr, const Region& region);

  // Asks the memo for room to hold the region.
  void Share(const Expr& expr, const Region& region);

  // The scratch that Evaluate needs to compute the region one element at a time.
  Scratch AtLeast(const Expr& expr, Region region);

  // The longest block that ForEachBlock will make of this axis.
  int64_t Block(int64_t length, int64_t granule);
  Axis FirstBlock(const Axis& axis, int64_t granule) {
    return axis.Part(0, Block(axis.count, granule));
  }

  // Says that the threads' caches together suit this much more scratch than a tile usually takes.
  void AllowForThreads(size_t bytes) { for_threads_ = std::max(for_threads_, bytes); }
  Scratch for_threads() const { return Scratch::Local(for_threads_); }

  // The smallest block multiplier at which no axis is cut into blocks.
  int64_t useful_multiplier() const { return useful_multiplier_; }
  // Null if they are not known. No steps are fused then.
  const Readers* readers() const { return readers_; }
  const Shared& shared() const { return shared_; }
  // The operations in the costly steps that were asked for, if nothing under them were shared or
  // repeated.
  double arithmetic() const { return arithmetic_; }
  const std::optional<Scratch>& scratch_limit() const { return scratch_limit_; }
  // The survey of single elements that AtLeast made, or null if it made none.
  const Survey* of_elements() const { return of_elements_.get(); }

 private:
  struct Visit {
    std::vector<Axis> region;
    Scratch needs;
  };

  Scratch InOnePiece(const Expr& expr, const Region& region);
  Scratch Record(const Expr& expr, const Region& region, bool is_reread);
  bool IsKeptWhole(const Expr& expr) const;

  std::unordered_multimap<const Expr*, Visit> visits_;
  Shared shared_;
  const KeptSteps* kept_;
  const Readers* readers_;
  std::vector<TracedRead>* trace_ = nullptr;
  double arithmetic_ = 0;
  std::optional<Scratch> scratch_limit_;
  std::unique_ptr<Survey> of_elements_;
  bool takes_elements_ = false;
  int depth_ = 0;
  int64_t useful_multiplier_ = 1;
  size_t for_threads_ = 0;
};

}  // namespace mxpool
