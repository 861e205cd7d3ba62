// Folds the partial results along an axis as a binary tree over their absolute numbers. The planner
// cuts an axis at powers of two, so each piece is a subtree, and the cuts change no bit.
#pragma once

#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {

// `Rule` has State and Merge(earlier, later). `finish(i, state)` gets each whole result.
template <typename Rule, typename Finish>
struct PairwiseFold {
  using State = typename Rule::State;
  static constexpr int kThreads = 128;
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kFanIn = 16;

  State* partials;  // (outer, count, inner), overwritten
  int64_t outer;
  int64_t count;
  int64_t inner;
  State* subtrees;  // (level, outer, inner): earlier pieces that still lack a sibling
  int64_t piece;
  bool is_last_piece;
  Finish finish;
  int64_t stride = 1;  // between the partials that earlier launches left

  void Run(Stream& stream) {
    for (;; stride *= kFanIn) {
      LaunchBlocks(stream, CeilDiv<int64_t>(outer * nodes() * inner, kThreads), *this);
      if (nodes() == 1) return;
    }
  }

  MXPOOL_HOST_DEVICE int64_t nodes() const {
    return Divide(count - 1, stride * kFanIn).quotient + 1;
  }

  __device__ __forceinline__ void operator()(int64_t block) const {
    const int64_t i = block * kThreads + ThreadIndex();
    const auto [rest, column] = Divide(i, inner);
    const auto [row, node] = Divide(rest, nodes());
    if (row >= outer) return;
    const int64_t first = node * kFanIn * stride;
    State* place = partials + (row * count + first) * inner + column;
    const int present = AtMost(Divide(count - first - 1, stride).quotient + 1, kFanIn);
    State states[kFanIn];
#pragma unroll
    for (int j = 0; j < kFanIn; ++j) states[j] = j < present ? place[j * stride * inner] : State{};
    const State state = Subtree<0, kFanIn>(states, present);
    if (nodes() > 1) {
      *place = state;
    } else {
      Carry(i, state);
    }
  }

  template <int kFirst, int kCount>
  __device__ __forceinline__ static State Subtree(const State (&states)[kFanIn], int present) {
    if constexpr (kCount == 1) {
      return states[kFirst];
    } else {
      constexpr int kHalf = kCount / 2;
      const State left = Subtree<kFirst, kHalf>(states, present);
      if (kFirst + kHalf >= present) return left;
      return Rule::Merge(left, Subtree<kFirst + kHalf, kHalf>(states, present));
    }
  }

  // Works like a binary counter: each set bit of the piece's number is a subtree that waits at that
  // level.
  __device__ __forceinline__ void Carry(int64_t i, State state) const {
    State* waiting = subtrees + i;
    for (int64_t bits = piece; is_last_piece ? bits != 0 : bits % 2 != 0; bits /= 2) {
      if (bits % 2 != 0) state = Rule::Merge(*waiting, state);
      waiting += outer * inner;
    }
    if (is_last_piece) {
      finish(i, state);
    } else {
      *waiting = state;
    }
  }
};

}  // namespace mxpool
