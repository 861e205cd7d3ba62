#pragma once

#include <array>

#include "storage/device/device.h"

namespace mxpool {

// Keeps freed memory from being reused, or unmapped, while the stream that freed it still works on
// it. A free only sets bits; the event is recorded when another stream wants the memory, so work
// that stays on one stream makes no driver call.
class StreamOrder {
 public:
  explicit StreamOrder(Device& device) : device_(device) {}

  // Returns the mask to keep with the hole.
  unsigned NoteFree(const Stream& stream) {
    const unsigned mask = 1U << stream.index();
    for (unsigned& streams : not_awaited_) streams |= mask;
    return mask;
  }

  void BeforeReuse(unsigned freed_on, Stream& user) {
    unsigned& pending = not_awaited_[user.index()];
    const unsigned others = freed_on & pending & ~(1U << user.index());
    if (others == 0) return;
    ForEachStream(others, [&](Stream& stream) { user.WaitFor(stream); });
    pending &= ~others;
  }

  void BeforeUnmap(unsigned freed_on) {
    const unsigned busy = freed_on & not_awaited_[kHost];
    ForEachStream(busy, [](Stream& stream) { stream.Synchronize(); });
    for (unsigned& streams : not_awaited_) streams &= ~busy;
  }

 private:
  static constexpr int kHost = kStreamsPerDevice;

  template <typename Visit>
  void ForEachStream(unsigned mask, const Visit& visit) {
    for (; mask != 0; mask &= mask - 1) visit(device_.stream(__builtin_ctz(mask)));
  }

  Device& device_;
  // For each stream, and for the host: a mask of the streams that have freed something since it
  // last waited for them.
  std::array<unsigned, kStreamsPerDevice + 1> not_awaited_{};
};

}  // namespace mxpool
