#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "ops/engine/plan/cost.h"
#include "storage/pool/allocation.h"

namespace mxpool {

// The steps that one read stores, so that it computes them only once. Keeping is optional: a step
// that finds no room is computed each time it is asked for.
class Kept {
 public:
  Kept(Price price, const Readers* readers);

  // Stores the steps that the price chose, innermost first, and frees each after its last reader.
  void StoreChosen();
  // Frees everything, and stores no more. Returns false if nothing was stored.
  bool GiveUp();

  const Survey::KeptSteps& stored() const { return stored_; }
  const Readers* readers() const { return readers_; }
  bool must_repeat() const { return must_repeat_; }

  // The region's values, if they are stored in one piece.
  const std::byte* InPlace(const Expr& expr, const Region& region) const;
  // Copies the region to `out`. Returns false if it is not stored.
  bool Recall(const Expr& expr, const Region& region, std::byte* out, Stream& stream) const;
  // Counts a region that is about to be computed. A price is only an estimate, so a step that
  // overruns its allowance is stored after all. Returns true if this call stored the step.
  bool Charge(const Expr& expr, const Region& region);

 private:
  struct Entry {
    Step step;
    std::vector<Allocation> values;  // for each box, once all are computed
  };
  struct Place {
    const std::byte* values;
    Shape shape;
    Region picks;
  };

  bool Store(Entry& entry);
  void Free(Entry& entry);
  std::optional<Place> Find(const Expr& expr, const Region& region) const;

  std::unordered_map<const Expr*, Entry> entries_;
  std::vector<Entry*> chosen_;
  Survey::KeptSteps stored_;
  const Readers* readers_;
  bool must_repeat_;
};

}  // namespace mxpool
