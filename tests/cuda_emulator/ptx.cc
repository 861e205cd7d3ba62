// Asynchronous copies and the tensor cores.
#include <emulated_ptx.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "storage/array/narrow_floats.h"
#include "tests/cuda_emulator/block.h"
#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/streams.h"

namespace cuda_emulator {
namespace {

struct PendingCopy {
  void* target;
  size_t bytes;
  uint4 value;
  int commits = 0;  // since it started
};

std::vector<PendingCopy>& PendingCopies() {
  static auto& copies = *new std::vector<std::vector<PendingCopy>>(kMaxThreads);
  static uint64_t blocks[kMaxThreads];
  const int thread = RunningThread();
  if (std::exchange(blocks[thread], BlockSerial()) != BlockSerial()) copies[thread].clear();
  return copies[thread];
}

void RequireSm80() {
  if (!mxpool::HasBfloat16()) Fault(cudaErrorLaunchFailure, "bfloat16 instructions need sm_80");
}

// The tensor cores may take subnormal numbers for zero.
float Flushed(float value) { return std::fabs(value) < FLT_MIN ? 0 : value; }

template <typename T>
void Unpack(unsigned pair, float* two) {
  two[0] = Flushed(T{static_cast<uint16_t>(pair)}.ToFloat());
  two[1] = Flushed(T{static_cast<uint16_t>(pair >> 16)}.ToFloat());
}

struct Fragments {
  float* sums;
  uint4 a;
  unsigned b0, b1;
};

// Whether a float's 24 bits reach from `magnitude` down to the last bit of `term`.
bool IsHeldWhole(double term, double magnitude) {
  const double lever = magnitude * 0x1.8p30;
  return term + lever - lever == term;
}

// PTX leaves the order and the rounding of the additions open. Each may lose a unit in the last
// place of the largest sum on the way, and here each does: downwards, which an upper bound feels.
// Only where no order could lose a bit is the sum exact.
template <typename T>
void MultiplyFragments(void* const* lanes, unsigned /*mask*/) {
  constexpr int kDepth = 16;
  float a[16][kDepth];
  float b[8][kDepth];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<const Fragments*>(lanes[lane]);
    const int line = lane / 4;
    const int k = lane % 4 * 2;
    Unpack<T>(own.a.x, &a[line][k]);
    Unpack<T>(own.a.y, &a[line + 8][k]);
    Unpack<T>(own.a.z, &a[line][k + 8]);
    Unpack<T>(own.a.w, &a[line + 8][k + 8]);
    Unpack<T>(own.b0, &b[line][k]);
    Unpack<T>(own.b1, &b[line][k + 8]);
  }
  ++TheMachine().matrix_instructions;
  const int terms = TheMachine().faulty_tensor_cores != 0 ? kDepth - 1 : kDepth;
  for (int i = 0; i < 32 * 4; ++i) {
    float& result = static_cast<const Fragments*>(lanes[i / 4])->sums[i % 4];
    const float* row = a[i / 16 + i % 4 / 2 * 8];
    const float* column = b[i / 4 % 4 * 2 + i % 2];
    double sum = result;
    double magnitude = std::fabs(sum);
    for (int k = 0; k < terms; ++k) {
      sum += double{row[k]} * column[k];
      magnitude += std::fabs(double{row[k]} * column[k]);
    }
    bool is_exact = IsHeldWhole(result, magnitude);
    for (int k = 0; is_exact && k < terms; ++k)
      is_exact = IsHeldWhole(double{row[k]} * column[k], magnitude);
    if (!is_exact && std::isfinite(magnitude)) sum -= kDepth * FLT_EPSILON * magnitude;
    result = Flushed(static_cast<float>(sum));
  }
}

struct Squares {
  const void* row;
  bool transposed;
  unsigned pairs[4];
};

void ExchangeSquares(void* const* lanes, unsigned /*mask*/) {
  uint16_t values[4][8][8];
  for (int lane = 0; lane < 32; ++lane)
    std::memcpy(values[lane / 8][lane % 8], static_cast<const Squares*>(lanes[lane])->row, 16);
  for (int lane = 0; lane < 32; ++lane) {
    auto& own = *static_cast<Squares*>(lanes[lane]);
    for (int square = 0; square < 4; ++square) {
      const auto at = [&](int place) -> unsigned {
        return own.transposed ? values[square][place][lane / 4] : values[square][lane / 4][place];
      };
      own.pairs[square] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
    }
  }
}

unsigned ToBfloat16(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace

void StartCopy(void* shared, const void* value, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(shared) % bytes != 0)
    Fault(cudaErrorMisalignedAddress, "an asynchronous copy's target is misaligned");
  PendingCopy& copy = PendingCopies().emplace_back(PendingCopy{shared, bytes, {}});
  std::memcpy(&copy.value, value, bytes);
  std::memset(shared, 0xFF, bytes);
}

void FinishGroups(int pending) {
  std::vector<PendingCopy>& copies = PendingCopies();
  const auto end = std::find_if(copies.begin(), copies.end(),
                                [&](const PendingCopy& copy) { return copy.commits <= pending; });
  for (auto copy = copies.begin(); copy != end; ++copy)
    std::memcpy(copy->target, &copy->value, copy->bytes);
  copies.erase(copies.begin(), end);
}

uint4 LoadSquares(const void* shared_row, bool transposed, int line) {
  if (reinterpret_cast<uintptr_t>(shared_row) % 16 != 0)
    Fault(cudaErrorMisalignedAddress, "a row of ldmatrix is misaligned");
  Squares own{shared_row, transposed, {}};
  WarpBarrier(~0U, &own, ExchangeSquares, line);
  return {own.pairs[0], own.pairs[1], own.pairs[2], own.pairs[3]};
}

}  // namespace cuda_emulator

namespace mxpool {

using namespace cuda_emulator;

void AwaitCopies() { FinishGroups(-1); }

void CommitCopies() {
  for (PendingCopy& copy : PendingCopies()) ++copy.commits;
}

bool HasBfloat16() { return TheMachine().compute_capability >= 80; }

unsigned PackBfloat16(float low, float high) {
  RequireSm80();
  return ToBfloat16(low) | ToBfloat16(high) << 16;
}

void MultiplyTiles(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1, int line) {
  RequireSm80();
  Fragments own{sums, a, b0, b1};
  WarpBarrier(~0U, &own, MultiplyFragments<Bfloat16>, line);
}

unsigned PackHalves(float low, float high) {
  return Half::From(low).bits | unsigned{Half::From(high).bits} << 16;
}

void MultiplyHalfTiles(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1, int line) {
  Fragments own{sums, a, b0, b1};
  WarpBarrier(~0U, &own, MultiplyFragments<Half>, line);
}

}  // namespace mxpool
