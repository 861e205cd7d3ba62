#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace mxpool {

// A set of address ranges with no lock, so that a signal handler or a forked child may read it.
// Entries are reused and never freed.
class RangeList {
 public:
  struct Range {
    std::atomic<uintptr_t> begin{0};  // 0 while the entry is not listed
    std::atomic<size_t> bytes{0};     // 0 while the entry is free for reuse
    std::atomic<size_t> mark{0};      // for the list's owner to use as it likes
    Range* next = nullptr;
  };

  Range& Add(uintptr_t begin, size_t bytes) {
    Range* range = first_;
    for (size_t free = 0; range != nullptr && !range->bytes.compare_exchange_strong(free, bytes);
         free = 0) {
      range = range->next;
    }
    if (range == nullptr) {
      range = new Range;
      range->bytes = bytes;
      range->next = first_;
      while (!first_.compare_exchange_weak(range->next, range)) {
      }
    }
    range->mark = 0;
    range->begin = begin;
    return *range;
  }

  static void Remove(Range& range) {
    range.begin = 0;
    range.bytes = 0;
  }

  Range* Find(uintptr_t address) const {
    for (Range* range = first_; range != nullptr; range = range->next) {
      const uintptr_t begin = range->begin;
      if (begin != 0 && address - begin < range->bytes) return range;
    }
    return nullptr;
  }

  const Range* first() const { return first_; }

 private:
  std::atomic<Range*> first_{nullptr};
};

}  // namespace mxpool
