// The small host blocks that one thread has freed for one client, kept for its next requests. They
// stay live in the pool, and so inside the budget. The pool takes them back before it refuses.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "storage/pool/block_map.h"

namespace mxpool {

// There are eight classes for each doubling of size, so a request is rounded up by less than an
// eighth.
struct SizeClass {
  static constexpr int kCount = 64;
  static constexpr size_t kLargest = 256 * kKiB;

  // For 1 to kLargest bytes.
  static constexpr int Of(size_t bytes) {
    const size_t units = (bytes - 1) / kBlockAlignment;
    const int shift = 60 - __builtin_clzll(units | 8);
    return 8 * shift + static_cast<int>(units >> shift);
  }
  static constexpr size_t Bytes(int number) {
    const int shift = number < 8 ? 0 : number / 8 - 1;
    return kBlockAlignment * (number - 8 * shift + 1) << shift;
  }
};
static_assert(SizeClass::Of(SizeClass::kLargest) == SizeClass::kCount - 1);
static_assert(SizeClass::Bytes(SizeClass::kCount - 1) == SizeClass::kLargest);

class alignas(64) ThreadCache {
 public:
  static constexpr int kMostClients = 16;

  // Returns null once the thread has begun to exit.
  static ThreadCache* OfThisThread(int client) {
    ThreadCache* cache = own_[client];
    return cache != nullptr ? cache : Claim(client);
  }
  // The head of the list of all caches. A cache whose thread has ended is reused by a later thread.
  static ThreadCache* First();
  ThreadCache* next() const { return next_; }
  int client() const { return client_; }

  void* Pop(int size_class) {
    const std::lock_guard guard(*this);
    if (counts_[size_class] == 0) return nullptr;
    bytes_ -= SizeClass::Bytes(size_class);
    ++hits_;
    return blocks_[size_class][--counts_[size_class]];
  }

  // Returns false if the cache is full.
  bool Push(void* block, int size_class) {
    const std::lock_guard guard(*this);
    const size_t bytes = bytes_ + SizeClass::Bytes(size_class);
    if (counts_[size_class] == kDepth || bytes > kMostBytes) return false;
    bytes_ = bytes;
    blocks_[size_class][counts_[size_class]++] = block;
    return true;
  }

  // Moves all cached blocks into `blocks`.
  void TakeAll(std::vector<void*>& blocks);

  struct Counts {
    size_t bytes;
    uint64_t hits;
  };
  Counts counts() {
    const std::lock_guard guard(*this);
    return {bytes_, hits_};
  }

  // Other threads take this lock only to count or to empty the cache.
  void lock() {
    while (is_locked_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  static constexpr int kDepth = 64;
  static constexpr size_t kMostBytes = 16 * kMiB;

  explicit ThreadCache(int client) : client_(client) {}
  static ThreadCache* Claim(int client);

  // Plain data, because frameworks still free while the thread's other objects are destroyed.
  static inline thread_local ThreadCache* own_[kMostClients] = {};

  std::atomic<bool> is_locked_{false};
  std::atomic<bool> is_claimed_{true};
  const int client_;
  size_t bytes_ = 0;
  uint64_t hits_ = 0;
  ThreadCache* next_ = nullptr;
  std::array<uint8_t, SizeClass::kCount> counts_{};
  std::array<std::array<void*, kDepth>, SizeClass::kCount> blocks_;
};

}  // namespace mxpool
