#pragma once

#include "ops/families/elementwise/formula.h"

namespace mxpool {

// One step on a run of values. A cast ignores `b`. A map's `out` may be one of its operands.
using StepKernel = void (*)(const std::byte* a, const std::byte* b, std::byte* out, int64_t count);
StepKernel MapKernel(Function function, DType dtype);
StepKernel CastKernel(DType from, DType to);

// One thread's registers, in which it computes a formula a run of values at a time.
class FormulaRuns {
 public:
  static constexpr int64_t kRunBytes = 4096;

  static int64_t Longest(const Formula& formula) {
    return kRunBytes / (formula.FitsFloats() ? 4 : 8);
  }

  explicit FormulaRuns(const Formula& formula);

  int64_t longest() const { return longest_; }
  // More, where the formula is only a load of values that lie side by side.
  int64_t LongestAt(int64_t first) const;
  // Returns the values from `first` on, which last until the next call. If there is an `out` and
  // the last step is no load, they are written there.
  const std::byte* Compute(int64_t first, int64_t count, std::byte* out = nullptr);
  // For a kernel to prefetch the next values while it works on the last run, `values`: how many
  // bytes further on a leaf's values lie, `count` elements later. 0 if no leaf was read in place.
  uintptr_t DistanceToLeaf(const void* values, int64_t count) const {
    return leaf_ != nullptr ? AddressOf(leaf_) + count * leaf_size_ - AddressOf(values) : 0;
  }

 private:
  const std::byte* Load(const Formula::Step& step, int64_t first, int64_t count);
  const std::byte* Spread(const Formula::Step& step, int64_t count);

  const Formula& formula_;
  int64_t longest_;
  const Formula::Step* spread_for_ = nullptr;  // whose scalar the last register holds
  int64_t spread_count_ = 0;
  const std::byte* leaf_ = nullptr;  // the run of the first leaf that lay in one piece
  int64_t leaf_size_ = 0;
  StepKernel kernels_[Formula::kMaxSteps];
  // Each has room for a load to overshoot by a vector.
  alignas(64) std::byte registers_[Formula::kRegisters + 1][kRunBytes + 64];
};

}  // namespace mxpool
