#include "ops/engine/plan/kept.h"

#include <algorithm>
#include <cmath>

#include "ops/engine/plan/boxes.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

constexpr NamedOwner kKeptOwner("a step that a read keeps, so as to compute it once");

}  // namespace

Kept::Kept(Price price, const Readers* readers)
    : readers_(readers), must_repeat_(price.must_repeat) {
  for (Step& step : price.steps) {
    Entry& entry = entries_[step.expr.get()];
    entry.step = std::move(step);
    if (entry.step.pass > 0) chosen_.push_back(&entry);
  }
}

void Kept::StoreChosen() {
  for (Entry* entry : chosen_) {
    if (entry->values.empty() && !Store(*entry)) {
      must_repeat_ = true;
      // The step was not stored, so its inputs must stay until the step's own last reader.
      for (Entry* other : chosen_) {
        if (other->step.last_pass == entry->step.pass)
          other->step.last_pass = entry->step.last_pass;
      }
    }
    for (Entry* other : chosen_) {
      if (other->step.last_pass == entry->step.pass) Free(*other);
    }
  }
}

bool Kept::GiveUp() {
  const bool had_any = !stored_.empty();
  stored_.clear();
  chosen_.clear();
  entries_.clear();
  return had_any;
}

bool Kept::Store(Entry& entry) {
  const Expr& expr = *entry.step.expr;
  entry.step.allowance = INFINITY;
  if (entry.step.bytes() > RoomToKeep(expr.context())) return false;
  std::vector<Allocation> values;
  for (const Region& box : entry.step.boxes) {
    values.push_back(TryAllocate(expr.context().is_gpu() ? expr.context() : Context::Cpu(),
                                 expr.BytesOf(box), kKeptOwner));
    if (values.back() == nullptr) return false;
    try {
      const Plan plan(expr, box, *this);
      plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
        Evaluate(expr, Compose(box, tile.region),
                 values.back().get() + tile.offset * SizeOf(expr.dtype()), workspace);
      });
    } catch (const OutOfMemory&) {
      return false;
    }
  }
  entry.values = std::move(values);
  stored_[&expr] = SizeOf(entry.step.boxes[0]) == expr.shape().size();
  return true;
}

void Kept::Free(Entry& entry) {
  stored_.erase(entry.step.expr.get());
  entry.values.clear();
}

std::optional<Kept::Place> Kept::Find(const Expr& expr, const Region& region) const {
  const auto found = entries_.find(&expr);
  if (found == entries_.end()) return std::nullopt;
  const Entry& entry = found->second;
  for (size_t i = 0; i < entry.values.size(); ++i) {
    const Region& box = entry.step.boxes[i];
    if (const std::optional<Region> picks = Within(expr.shape(), box, region))
      return Place{entry.values[i].get(), ShapeOf(box), *picks};
  }
  return std::nullopt;
}

const std::byte* Kept::InPlace(const Expr& expr, const Region& region) const {
  const std::optional<Place> place = Find(expr, region);
  if (!place) return nullptr;
  const std::optional<int64_t> offset = ContiguousOffset(place->shape, place->picks);
  return offset ? place->values + *offset * SizeOf(expr.dtype()) : nullptr;
}

bool Kept::Recall(const Expr& expr, const Region& region, std::byte* out, Stream& stream) const {
  const std::optional<Place> place = Find(expr, region);
  if (place) Gather(stream, expr.dtype(), place->values, place->shape, place->picks, out);
  return place.has_value();
}

bool Kept::Charge(const Expr& expr, const Region& region) {
  const auto found = entries_.find(&expr);
  if (found == entries_.end()) return false;
  Step& step = found->second.step;
  const auto holds = [&](const Region& box) { return Within(expr.shape(), box, region); };
  if (std::none_of(step.boxes.begin(), step.boxes.end(), holds)) return false;
  step.allowance -= Volume(region);
  return step.allowance < 0 && Store(found->second);
}

}  // namespace mxpool
