#pragma once

#include <cstddef>

#include "storage/base/api.h"
#include "storage/device/stream.h"

namespace mxpool {

// One kind of memory, as the pool sees it. Addresses and sizes are multiples of page_size().
// A lack of memory is a null or false result; anything else that goes wrong throws and changes
// nothing. The pool's lock serialises all calls. A source overrides the calls that it supports.
class MXPOOL_API PageSource {
 public:
  virtual ~PageSource() = default;

  // A power of two.
  virtual size_t page_size() const = 0;

  // Virtual memory: addresses are reserved first, and backed later, page by page.
  virtual void* Reserve(size_t /*bytes*/) { return nullptr; }
  // Whether reservations take the process's own addresses, which `ulimit -v` counts.
  virtual bool takes_process_addresses() const { return false; }
  virtual void Unreserve(void* /*base*/, size_t /*bytes*/) {}
  virtual bool Back(void* /*pages*/, size_t /*bytes*/) { return false; }
  // May keep the memory for the next Back until ReleaseSpare is called, which is how pages move.
  // While spare memory is kept, backing takes no more from the device than it gives back.
  virtual void Unback(void* /*pages*/, size_t /*bytes*/) {}
  virtual void ReleaseSpare() {}
  // Lets other GPUs reach backed pages, as far as they can. A refusal is no error.
  virtual void OpenToPeers(void* /*pages*/, size_t /*bytes*/) {}

  // Large pages take fewer calls to back, but Unback cannot release part of a large page. Their
  // size is a power of two above page_size(), or zero if the source has none.
  virtual size_t large_page_size() const { return 0; }
  virtual bool BackLarge(void* /*pages*/, size_t /*bytes*/) { return false; }

  // Without virtual memory: a segment that is backed, and given back, as a whole.
  virtual void* AllocateSegment(size_t /*bytes*/) { return nullptr; }
  virtual void FreeSegment(void* /*base*/) {}

  // Tells a memory checker where blocks lie inside the pages, in the order of `stream`.
  virtual bool has_checker() const { return false; }
  virtual void MarkBlock(void* /*block*/, size_t /*bytes*/, bool /*live*/, Stream& /*stream*/) {}
};

}  // namespace mxpool
