#pragma once

#include <optional>
#include <unordered_map>

#include "ops/engine/expr/survey.h"

namespace mxpool {

class Kept;

// Values that one pass reuses within a tile, or from one tile to the next: the last region of each
// expression that a survey found to be shared. Values are copied in and out, so any of them can be
// dropped at any time.
class Memo {
 public:
  // The room that a memo needs for the surveyed work on `device`.
  static Scratch Needs(const Survey& survey, Context device);

  // The memo uses the last `room` bytes of `lease`, which starts at `local` and `staging`.
  Memo(Context device, std::byte* local, std::byte* staging, Scratch lease, Scratch room,
       Kept* kept);

  // The steps that the whole read keeps, or null.
  Kept* kept() const { return kept_; }

  void Note(const Survey& survey);
  // Copies the region to `out`. Returns false if it is not held.
  bool Recall(const Expr& expr, const Region& region, std::byte* out, Stream& stream) const;
  // Holds a copy of the values. Does nothing unless Note found the expression to be shared.
  void Remember(const Expr& expr, const Region& region, const std::byte* values, Stream& stream);

 private:
  struct Arena {
    bool InLease(const void* address) const {
      return AddressOf(address) >= AddressOf(lease) && AddressOf(address) < AddressOf(lease) + end;
    }

    std::byte* lease;
    size_t begin;
    size_t end;
    size_t used = 0;
  };

  struct Slot {
    size_t capacity = 0;
    std::byte* values = nullptr;
    std::optional<Region> region;
  };

  bool Place(const Expr& expr, Slot& slot);
  Arena& ArenaOf(const Expr& expr) {
    return expr.context().SameDevice(device_) ? local_ : staging_;
  }

  Kept* kept_;
  Context device_;
  Arena local_;
  Arena staging_;
  std::unordered_map<const Expr*, Slot> slots_;
};

}  // namespace mxpool
