// Every elementwise kernel runs a formula: a few loads, maps and casts, in registers. On a CPU a
// register is a run of values in the first cache, and on a GPU it is a few values of each thread.
// Each step rounds as it would alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mxpool/function_table.h"
#include "storage/array/number.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

struct Formula {
  static constexpr int kMaxSteps = 24;
  static constexpr int kMaxLeaves = 8;
  static constexpr int kMaxJumps = 30;
  static constexpr int kRegisters = 4;
  static constexpr int kScalar = kRegisters;  // an operand that is the step's `scalar`

  enum class Action : uint8_t { kLoad, kCast, kMap };

  // A load's `a` is a leaf. A cast's result has another register than its operand.
  struct Step {
    Action action;
    uint8_t a;
    uint8_t b;
    uint8_t result;
    DType dtype;
    DType from;  // of a cast
    Function function;
    Number scalar;
  };

  // After every `period` results, the walk over a leaf moves `distance` further than its stride.
  struct Jump {
    static Jump Of(int64_t period, int64_t distance) {
      const int bits = BitWidth(period - 1);
      const __uint128_t scaled = (__uint128_t{1} << (63 + bits)) + period - 1;
      return {period, distance, static_cast<uint64_t>(scaled / period), bits - 1};
    }

    // place / period, by a multiplication. The period is at least 2.
    MXPOOL_HOST_DEVICE int64_t TimesBefore(int64_t place) const {
      const __uint128_t product = __uint128_t{static_cast<uint64_t>(place)} * inverse;
      return static_cast<int64_t>(static_cast<uint64_t>(product >> 64) >> shift);
    }

    int64_t period;
    int64_t distance;
    uint64_t inverse;
    int64_t shift;
  };

  // Values in memory. A broadcast is a stride of 0, or a jump back. Each period divides the next.
  // An offset's terms may overflow, so they are added as unsigned numbers.
  struct Leaf {
    const std::byte* values;
    int64_t stride;  // in elements
    int first_jump;
    int end_jump;
  };

  // The last step gives the formula's values.
  MXPOOL_HOST_DEVICE const Step& last() const { return steps[num_steps - 1]; }

  // Whether a float holds every value exactly.
  bool FitsFloats() const {
    for (int i = 0; i < num_steps; ++i) {
      if (steps[i].dtype != DType::kFloat32 && SizeOf(steps[i].dtype) > 2) return false;
    }
    return true;
  }

  int num_steps;
  Step steps[kMaxSteps];
  Leaf leaves[kMaxLeaves];
  Jump jumps[kMaxJumps];
};

// Writes the first `count` values. `out` may be a leaf that has stride 1 and the result's dtype.
void RunFormula(Stream& stream, const Formula& formula, std::byte* out, int64_t count);
void RunFormulaOnCpu(const Formula& formula, std::byte* out, int64_t count);
void RunFormulaOnGpu(Stream& stream, const Formula& formula, std::byte* out, int64_t count);

}  // namespace mxpool
