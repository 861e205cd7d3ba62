// No bound can dismiss a tie, and a table may hold one item a great many times. But if an item has
// beaten no row's bar, neither can a later copy of it. Included once for each vector target.
#if defined(MXPOOL_REPEATS_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MXPOOL_REPEATS_CPU_INL_H_
#undef MXPOOL_REPEATS_CPU_INL_H_
#else
#define MXPOOL_REPEATS_CPU_INL_H_
#endif

#include <cstring>
#include <vector>

#include "ops/families/topk/panel_cpu-inl.h"
#include "storage/base/checksum.h"

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {

// Remembers some items that lost in all of one thread's rows. They must lie in lines.
class Repeats {
 public:
  // Whether to look at the next panel. It looks ever more rarely while it finds nothing.
  bool Looks() { return --pause_ < 0; }

  // Returns those of `columns` that are no later copy of a loser.
  HWY_NOINLINE uint64_t Unknown(const Panel& panel, uint64_t columns, const ItemIds& ids) {
    constexpr int64_t kLongestPause = 64;
    const uint64_t given = columns;
    losers_.resize(kSlots);
    const size_t bytes = panel.task.depth * panel.task.right_size();
    ForEachBit(columns, [&](int i) {
      const Item own = ItemAt(panel, i, ids);
      const auto repeats = [&](const Item& loser) {
        return loser.line != nullptr && loser.id < own.id && loser.bias == own.bias &&
               std::memcmp(loser.line, own.line, bytes) == 0;
      };
      if (!repeats(losers_[latest_])) {
        slots_[i] = Checksum(own.line, bytes) % kSlots;
        if (!repeats(losers_[slots_[i]])) return;
        latest_ = slots_[i];
      }
      columns &= ~(uint64_t{1} << i);
    });
    failures_ = columns == given ? failures_ + 1 : 0;
    pause_ = std::min(failures_ / 4, kLongestPause);
    return columns;
  }

  // `columns` are among those that Unknown returned for this panel.
  void NoteLosers(const Panel& panel, uint64_t columns, const ItemIds& ids) {
    ForEachBit(columns, [&](int i) { losers_[slots_[i]] = ItemAt(panel, i, ids); });
  }

 private:
  static constexpr size_t kSlots = 1024;

  struct Item {
    const std::byte* line;
    float bias;
    int64_t id;
  };

  static Item ItemAt(const Panel& panel, int i, const ItemIds& ids) {
    const int64_t column = panel.first + i;
    return {panel.task.ColumnAt(column), panel.task.BiasAt(column), ids.Of(column)};
  }

  std::vector<Item> losers_;
  size_t slots_[kPanel] = {};
  size_t latest_ = 0;
  int64_t failures_ = 0;
  int64_t pause_ = 0;
};

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
