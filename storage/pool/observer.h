#pragma once

#include <cstddef>
#include <cstdint>

#include "mxpool/context.h"

namespace mxpool {

class BlockOwner;

// A block that was granted or freed, and its pool's state afterwards.
struct PoolEvent {
  bool allocated;
  Context context;
  uintptr_t address;
  size_t bytes;
  const BlockOwner* owner;  // may be null
  size_t in_use;
  size_t committed;
  size_t budget;
  bool is_inherited;  // the block was granted before this process was forked
};

// An observer runs under the pool's lock, so it must not call any pool. Several pools may share one
// observer.
class PoolObserver {
 public:
  virtual void Observe(const PoolEvent& event) noexcept = 0;

 protected:
  ~PoolObserver() = default;
};

}  // namespace mxpool
