#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace mxpool {

struct Span {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  size_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
};

// A range of addresses that blocks are cut from, and which of its pages have memory behind them.
class Segment {
 public:
  Segment() = default;
  // A paged segment starts with no page backed; a fixed one is backed, and given back, whole.
  // Large pages lie at multiples of their size from its start. That size may be zero.
  Segment(Span span, size_t page_size, size_t large_page_size, bool fixed);

  Span span() const { return span_; }
  bool fixed() const { return fixed_; }

  Span PagesUnder(Span bytes) const;
  // The pages that `hole` shares with no block.
  Span PagesWithin(Span hole) const;

  bool IsBacked(Span bytes) const {
    if (fixed_) return true;
    const size_t first = PageOf(bytes.begin);
    const size_t last = PageOf(bytes.end - 1);
    if (last / 64 >= backed_.size()) return false;
    uint64_t mask = ~uint64_t{0} << (first % 64);
    for (size_t word = first / 64; word < last / 64; ++word, mask = ~uint64_t{0}) {
      if ((~backed_[word] & mask) != 0) return false;
    }
    return (~backed_[last / 64] & mask & (~uint64_t{0} >> (63 - last % 64))) == 0;
  }

  // The first run within `pages` that is backed, or unbacked if `backed` is false. Empty if there
  // is none.
  Span FirstRun(Span pages, bool backed) const;
  size_t BackedBytes(Span pages) const;
  // When pages are unbacked, the range must include the whole of any large page that it touches.
  void SetBacked(Span pages, bool backed);

  // The places for large pages that lie wholly within `bytes`.
  Span LargePagesWithin(Span bytes) const;
  void SetBackedLarge(Span pages);
  // Whether a backed large page has bytes on both sides of `boundary`. LargePageAt gives that page.
  bool CutsLargePage(uintptr_t boundary) const {
    if (large_.empty()) return false;
    const size_t page = LargePageOf(boundary);
    return page < large_.size() && large_[page] && boundary != AddressOfLargePage(page);
  }
  Span LargePageAt(uintptr_t address) const;

 private:
  size_t PageOf(uintptr_t address) const { return (address - span_.begin) >> page_shift_; }
  uintptr_t AddressOfPage(size_t page) const { return span_.begin + (page << page_shift_); }
  size_t LargePageOf(uintptr_t address) const { return (address - span_.begin) >> large_shift_; }
  uintptr_t AddressOfLargePage(size_t page) const { return span_.begin + (page << large_shift_); }
  size_t FindPage(size_t from, size_t to, bool backed) const;

  Span span_;
  int page_shift_ = 0;
  int large_shift_ = 0;  // zero without large pages
  bool fixed_ = false;
  // One bit for each page, up to the highest page that was ever backed.
  std::vector<uint64_t> backed_;
  // One bit for each large page. The small pages inside a backed large page are set in backed_ too.
  std::vector<bool> large_;
};

}  // namespace mxpool
