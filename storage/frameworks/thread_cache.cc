#include "storage/frameworks/thread_cache.h"

#include <pthread.h>

#include <utility>

#include "storage/base/fork.h"
#include "storage/base/reentry.h"

namespace mxpool {
namespace {

PoolMutex<std::mutex> listing;  // guards additions to the list of caches
std::atomic<ThreadCache*> first{nullptr};
thread_local bool has_ended = false;

void LockAll() {
  listing.lock();
  for (ThreadCache* cache = first; cache != nullptr; cache = cache->next()) cache->lock();
}

void UnlockAll() {
  for (ThreadCache* cache = first; cache != nullptr; cache = cache->next()) cache->unlock();
  listing.unlock();
}

const bool kForkHandlers = OnForkInnermost({LockAll, UnlockAll, UnlockAll});

}  // namespace

ThreadCache* ThreadCache::First() { return first; }

ThreadCache* ThreadCache::Claim(int client) {
  if (has_ended) return nullptr;
  const std::lock_guard lock(listing);
  // A key's destructor runs after those of thread_local objects, and never at the process's exit.
  static const pthread_key_t kEnding = [] {
    pthread_key_t key{};
    pthread_key_create(&key, [](void* /*value*/) {
      has_ended = true;
      for (ThreadCache*& cache : own_) {
        if (cache != nullptr) std::exchange(cache, nullptr)->is_claimed_ = false;
      }
    });
    return key;
  }();
  pthread_setspecific(kEnding, static_cast<void*>(own_));
  for (ThreadCache* cache = first; cache != nullptr; cache = cache->next_) {
    if (cache->client_ == client && !cache->is_claimed_.exchange(true)) return own_[client] = cache;
  }
  auto* cache = new (std::nothrow) ThreadCache(client);
  if (cache == nullptr) return nullptr;
  cache->next_ = first;
  return first = own_[client] = cache;
}

void ThreadCache::TakeAll(std::vector<void*>& blocks) {
  const std::lock_guard guard(*this);
  for (int size_class = 0; bytes_ > 0; ++size_class) {
    void** own = blocks_[size_class].data();
    blocks.insert(blocks.end(), own, own + counts_[size_class]);
    bytes_ -= std::exchange(counts_[size_class], 0) * SizeClass::Bytes(size_class);
  }
}

}  // namespace mxpool
