// A planted bug for each of the emulator's rules about warps, shared memory and arithmetic.
#include <cfloat>
#include <cmath>

#include "storage/device/cuda/ptx.cuh"
#include "tests/cuda_emulator/fixture.h"

namespace mxpool {
namespace {

__global__ void Number(int* values) { values[threadIdx.x] = static_cast<int>(threadIdx.x); }

__global__ void CopyIn(int* values, bool waits) {
  __shared__ int staged[kCount];
  CopyAsync(true, &staged[threadIdx.x], &values[threadIdx.x]);
  if (waits) AwaitCopies();
  __syncthreads();
  values[threadIdx.x] = staged[kCount - 1 - threadIdx.x];
}

// A warp's barrier orders only its own lanes.
__global__ void ReadNeighbour(int* values, int mark, unsigned distance) {
  __shared__ int staged[kCount];
  staged[threadIdx.x] = mark;
  __syncwarp();
  values[threadIdx.x] = staged[threadIdx.x ^ distance];
}

__global__ void WriteShared(int at) { DynamicShared()[at] = std::byte{1}; }

// Copies two values in two groups, waits for the first alone, and reads one of them.
__global__ void ReadAGroup(int* values, int group) {
  __shared__ int staged[2];
  for (int i = 0; i < 2; ++i) {
    CopyAsync(true, &staged[i], values + 1 + i);
    CommitCopies();
  }
  AwaitGroups<1>();
  values[0] = staged[group];
}

// Row 0 of the left operand times a column of ones. Its one value is at the step that `pair` holds.
__global__ void MultiplyOne(int* values, int pair, float value, float start, unsigned lanes) {
  if (threadIdx.x >= lanes) return;
  const unsigned own = threadIdx.x == 0 ? PackBfloat16(value, 0) : 0;
  float sums[4] = {start};
  MultiplyTiles(sums, make_uint4(pair == 0 ? own : 0, pair == 1 ? own : 0, pair == 2 ? own : 0, 0),
                PackBfloat16(1, 1), PackBfloat16(2, 2));
  if (threadIdx.x == 0) values[0] = BitCast<int>(sums[0]);
}

BOOST_FIXTURE_TEST_SUITE(kernel_rules, Gpu)

BOOST_AUTO_TEST_CASE(an_asynchronous_copy_needs_its_wait) {
  for (const bool waits : {true, false}) {
    BOOST_TEST(Run(kCount, Number, values) == cudaSuccess);
    BOOST_TEST(Run(kCount, CopyIn, values, waits) == cudaSuccess);
    BOOST_TEST((Read(0) == kCount - 1) == waits);
  }
}

BOOST_AUTO_TEST_CASE(warps_drift_apart_between_the_blocks_barriers) {
  for (const int distance : {1, 32}) {
    BOOST_TEST(Run(kCount, ReadNeighbour, values, distance, distance) == cudaSuccess);
    BOOST_TEST((Read(0) == distance && Read(kCount - 1) == distance) == (distance == 1));
  }
}

BOOST_AUTO_TEST_CASE(dynamic_shared_memory_has_its_limits) {
  const auto run = [&](size_t bytes, int at) {
    const cudaLaunchConfig_t config{1, 1, stream, bytes};
    const cudaError_t status = cudaLaunchKernelEx(&config, WriteShared, at);
    return status != cudaSuccess ? status : cudaStreamSynchronize(stream);
  };
  const auto allow = [](int bytes) {
    return cudaFuncSetAttribute(WriteShared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  BOOST_TEST(run(50000, 0) == cudaErrorInvalidValue);
  BOOST_TEST(allow(200000) == cudaErrorInvalidValue);
  BOOST_TEST(allow(50000) == cudaSuccess);
  BOOST_TEST(run(50000, 49999) == cudaSuccess);
  BOOST_TEST(run(50000, 50000) == cudaErrorIllegalAddress);
}

BOOST_AUTO_TEST_CASE(a_group_of_copies_that_may_be_pending_has_not_arrived) {
  BOOST_TEST(Run(3, Number, values) == cudaSuccess);
  BOOST_TEST(Run(1, ReadAGroup, values, 0) == cudaSuccess);
  BOOST_TEST(Read(0) == 1);
  BOOST_TEST(Run(1, ReadAGroup, values, 1) == cudaSuccess);
  BOOST_TEST(Read(0) != 2);
}

BOOST_AUTO_TEST_CASE(tensor_cores_have_their_layout_and_round_loosely) {
  const auto product = [&](int pair, float value, float start = 0) {
    BOOST_TEST(Run(32, MultiplyOne, values, pair, value, start, 32U) == cudaSuccess);
    return BitCast<float>(Read(0));
  };
  BOOST_TEST((product(0, 3, 1e-9F) < 3 && product(0, 3, 1e-9F) > 2.9999F));
  BOOST_TEST(product(0, 3, 1) == 4);
  BOOST_TEST(product(1, 3) == 0);
  BOOST_TEST(product(2, 3) > 5.9999F);
  BOOST_TEST(product(0, 257) == 256);
  BOOST_TEST(product(2, FLT_MIN * 0.75F) == 0);
  BOOST_TEST(Run(32, MultiplyOne, values, 0, 1.0F, 0.0F, 31U) == cudaErrorLaunchFailure);
  const Setting old("compute_capability", 75);
  BOOST_TEST(Run(32, MultiplyOne, values, 0, 1.0F, 0.0F, 32U) == cudaErrorLaunchFailure);
}

template <typename T>
T Function(int number, T x) {
  const T results[] = {std::erf(x / 4), std::exp(x),  std::expm1(x),  std::log(x),
                       std::log1p(x),   std::log2(x), std::pow(x, x), std::tanh(x)};
  return results[number];
}

template <typename T>
T Argument(unsigned i) {
  return static_cast<T>(0.37 + i / 16.0);
}

template <typename T>
__global__ void ApplyFunction(T* results, int number) {
  results[threadIdx.x] = Function(number, Argument<T>(threadIdx.x));
}

template <typename T>
std::vector<int> MostUlps(Gpu& gpu) {
  std::vector<int> most(8);
  auto* results = reinterpret_cast<T*>(gpu.pinned);
  for (int number = 0; number < 8; ++number) {
    BOOST_TEST(gpu.Run(kCount / 2, ApplyFunction<T>, results, number) == cudaSuccess);
    for (unsigned i = 0; i < kCount / 2; ++i) {
      const auto right = static_cast<T>(Function<long double>(number, Argument<T>(i)));
      int ulps = 0;
      for (T value = results[i]; value != right; value = std::nextafter(value, right)) ++ulps;
      most[number] = std::max(most[number], ulps);
    }
  }
  return most;
}

BOOST_AUTO_TEST_CASE(the_maths_functions_err_as_cudas_may) {
  BOOST_TEST(MostUlps<float>(*this) == std::vector({2, 2, 1, 1, 1, 1, 4, 2}));
  BOOST_TEST(MostUlps<double>(*this) == std::vector({2, 1, 1, 1, 1, 1, 2, 1}));
}

#ifdef CUDA_EMULATOR_SEES_ACCESSES
__global__ void Stride(int* values, unsigned stride) { values[threadIdx.x * stride] = 1; }

BOOST_AUTO_TEST_CASE(a_strided_warp_touches_more_sectors) {
  const Setting counting("counts_sectors", 1);
  for (const unsigned stride : {1, 2}) {
    const Setting none("sectors", 0);
    BOOST_TEST(Run(32, Stride, values, stride) == cudaSuccess);
    BOOST_TEST(cuda_emulator_get("sectors") == 4 * stride);
  }
}
#endif

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
