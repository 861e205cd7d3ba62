#include "ops/engine/plan/memo.h"

#include "ops/engine/plan/boxes.h"
#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

// Later tiles may share more than the one that was surveyed.
constexpr size_t kRoomPerByte = 2;

}  // namespace

Scratch Memo::Needs(const Survey& survey, Context device) {
  Scratch room;
  for (const auto& [expr, bytes] : survey.shared()) {
    const Scratch slot =
        expr->context().SameDevice(device) ? Scratch::Local(bytes) : Scratch::Staging(bytes);
    for (size_t i = 0; i < kRoomPerByte; ++i) room += slot;
  }
  if (survey.of_elements() == nullptr || !survey.scratch_limit()) return room;
  return room.AtMost(survey.scratch_limit()->Max(Needs(*survey.of_elements(), device)));
}

Memo::Memo(Context device, std::byte* local, std::byte* staging, Scratch lease, Scratch room,
           Kept* kept)
    : kept_(kept),
      device_(device),
      local_{local, lease.local - room.local, lease.local},
      staging_{staging, lease.staging - room.staging, lease.staging} {}

void Memo::Note(const Survey& survey) {
  for (const auto& [expr, bytes] : survey.shared()) {
    const Arena& arena = ArenaOf(*expr);
    const size_t capacity = RoundUp(bytes, Scratch::kAlignment);
    if (capacity > arena.end - arena.begin) continue;
    if (Slot& slot = slots_[expr]; slot.capacity < capacity) slot = {capacity, nullptr, {}};
  }
}

bool Memo::Recall(const Expr& expr, const Region& region, std::byte* out, Stream& stream) const {
  const auto found = slots_.find(&expr);
  if (found == slots_.end() || !found->second.region) return false;
  const Region& held = *found->second.region;
  const std::optional<Region> picks = Within(expr.shape(), held, region);
  if (!picks) return false;
  Gather(stream, expr.dtype(), found->second.values, ShapeOf(held), *picks, out);
  return true;
}

void Memo::Remember(const Expr& expr, const Region& region, const std::byte* values,
                    Stream& stream) {
  const auto found = slots_.find(&expr);
  if (found == slots_.end() || found->second.capacity < expr.BytesOf(region)) return;
  for (const Axis& axis : region) {
    // A list in scratch may hold other indices the next time that it is seen.
    if (local_.InLease(axis.list) || staging_.InLease(axis.list)) return;
  }
  Slot& slot = found->second;
  if (slot.region && Within(expr.shape(), *slot.region, region)) return;
  if (slot.values == nullptr && !Place(expr, slot)) {
    for (auto& [other, dropped] : slots_) dropped = {dropped.capacity, nullptr, {}};
    local_.used = staging_.used = 0;
    Place(expr, slot);
  }
  const Shape packed{SizeOf(region)};
  Gather(stream, expr.dtype(), values, packed, WholeRegion(packed), slot.values);
  slot.region = region;
}

bool Memo::Place(const Expr& expr, Slot& slot) {
  Arena& arena = ArenaOf(expr);
  if (arena.begin + arena.used + slot.capacity > arena.end) return false;
  slot.values = arena.lease + arena.begin + arena.used;
  arena.used += slot.capacity;
  return true;
}

}  // namespace mxpool
