// The best k entries of one row, which a block of threads keeps together.
#pragma once

#include "ops/families/topk/order.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

// Entries that beat the k-th wait in shared memory, and are sorted and merged in a batch at a time.
// Every thread of the block makes every call.
class BestList {
 public:
  static constexpr int kThreads = kBlockThreads;

  struct Queue {
    Entry entries[2 * kThreads];
    unsigned count;
  };

  // `best` is sorted, with its empty entries last.
  __device__ __forceinline__ BestList(Queue& queue, Entry* best, int k, bool starts)
      : queue_(queue), best_(best), k_(k), worst_(starts ? Entry::Empty() : best[k - 1]) {
    for (int i = ThreadIndex(); starts && i < k; i += kThreads) best[i] = Entry::Empty();
    if (ThreadIndex() == 0) queue.count = 0;
  }

  // The k-th entry as of the last merge. An entry that does not beat it cannot win.
  __device__ __forceinline__ const Entry& worst() const { return worst_; }

  // A barrier must have come between the constructor and the first call.
  __device__ __forceinline__ void Offer(bool takes_part, const Entry& entry) {
    if (takes_part) queue_.entries[atomicAdd(&queue_.count, 1U)] = entry;
    queued_ += __syncthreads_count(takes_part);
  }

  // Whether Merge must be called before the next Offer.
  __device__ __forceinline__ bool IsDue() const {
    return queued_ > kThreads || (queued_ >= kWarpLanes && queued_ >= 2 * k_);
  }

  __device__ __forceinline__ void Merge() {
    if (queued_ == 0) return;
    Sort();
    const int count = queued_ < k_ ? queued_ : k_;
    int places[2];
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      const int i = own * kThreads + ThreadIndex();
      places[own] = i < count ? i + LowerBound(best_, 0, k_, queue_.entries[i]) : k_;
    }
    // Entries only move towards the end of the list, so the last ones are moved first.
    for (int first = RoundDown(k_ - 1, kThreads); first >= 0; first -= kThreads) {
      const int i = first + ThreadIndex();
      const Entry entry = i < k_ ? best_[i] : Entry::Empty();
      const int place = i + LowerBound(queue_.entries, 0, count, entry);
      __syncthreads();
      if (place < k_ && place > i) best_[place] = entry;
    }
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      if (places[own] < k_) best_[places[own]] = queue_.entries[own * kThreads + ThreadIndex()];
    }
    if (ThreadIndex() == 0) queue_.count = 0;
    queued_ = 0;
    __syncthreads();
    worst_ = best_[k_ - 1];
  }

 private:
  // A bitonic network whose comparisons all point one way, so that it needs no padding. Pairs less
  // than 64 apart stay within a warp.
  __device__ __forceinline__ void Sort() {
    const int thread = ThreadIndex();
    const bool is_busy = WarpIndex() * 2 * kWarpLanes < queued_;
    for (int half = 1; half < queued_; half *= 2) {
      for (int distance = half; distance > 0; distance /= 2) {
        const int low = 2 * thread - (thread & (distance - 1));
        const int high = distance == half ? low ^ (2 * half - 1) : low + distance;
        if (distance > kWarpLanes) __syncthreads();
        if (high < queued_) {
          const Entry first = queue_.entries[low];
          const Entry second = queue_.entries[high];
          if (second < first) {
            queue_.entries[low] = second;
            queue_.entries[high] = first;
          }
        }
        if (distance > kWarpLanes) {
          __syncthreads();
        } else if (is_busy) {
          __syncwarp();
        }
      }
    }
    __syncthreads();
  }

  Queue& queue_;
  Entry* best_;
  int k_;
  int queued_ = 0;
  Entry worst_;
};

}  // namespace mxpool
