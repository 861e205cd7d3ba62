// In a kernel, the maths functions err by as much as CUDA's programming guide allows them. The
// linker's --wrap sends the calls here.
#include <emulated_ptx.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tests/cuda_emulator/block.h"

namespace {

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// A value within `ulps` of `exact`, on the side that the argument's bits choose. Only 0, 1 and
// results out of range stay as they are: nothing promises that log2(8) is 3.
template <typename T, typename Wider>
T Inexact(Wider exact, int ulps, T argument) {
  const auto result = static_cast<T>(exact);
  if (!std::isnormal(result) || std::fabs(result) == 1) return result;
  const auto bits = static_cast<uint64_t>(__builtin_bit_cast(BitsOf<T>, argument));
  const bool upwards = bits * 0x9E3779B97F4A7C15 >> 63 != 0;
  const int steps = (upwards ? result > exact : result < exact) ? ulps - 1 : ulps;
  const int outwards = upwards == (result > 0) ? steps : -steps;
  const T moved = __builtin_bit_cast(T, __builtin_bit_cast(BitsOf<T>, result) + outwards);
  // Neither crosses 1, which a probability or a tanh must not.
  return (std::fabs(moved) > 1) == (std::fabs(result) > 1) ? moved : result;
}

bool InKernel() { return cuda_emulator::RunningThread() >= 0; }

}  // namespace

// The exact value comes from the function of the next wider type.
#define WRAP(name, float_ulps, double_ulps)                                             \
  float __real_##name##f(float x);                                                      \
  double __real_##name(double x);                                                       \
  float __wrap_##name##f(float x) {                                                     \
    return InKernel() ? Inexact(__real_##name(x), float_ulps, x) : __real_##name##f(x); \
  }                                                                                     \
  double __wrap_##name(double x) {                                                      \
    return InKernel() ? Inexact(name##l(x), double_ulps, x) : __real_##name(x);         \
  }

extern "C" {

WRAP(cbrt, 1, 1)
WRAP(erf, 2, 2)
WRAP(erfc, 4, 5)
WRAP(exp, 2, 1)
WRAP(expm1, 1, 1)
WRAP(log, 1, 1)
WRAP(log10, 2, 1)
WRAP(log1p, 1, 1)
WRAP(log2, 1, 1)
WRAP(tanh, 2, 1)

float __real_powf(float x, float y);
double __real_pow(double x, double y);

float __wrap_powf(float x, float y) {
  return InKernel() ? Inexact(__real_pow(x, y), 4, x + y) : __real_powf(x, y);
}
double __wrap_pow(double x, double y) {
  return InKernel() ? Inexact(powl(x, y), 2, x + y) : __real_pow(x, y);
}

}  // extern "C"

float mxpool::FastExp2(float x) {
  const float power = Inexact(std::exp2(double{x}), 2, x);
  return power < FLT_MIN ? 0 : power;
}
