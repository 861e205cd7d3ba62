// A planted bug for each of the emulator's rules, mostly beside the same code without the bug.
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_select.cuh>

#include "tests/cuda_emulator/fixture.h"
#include "tests/cuda_emulator/machine.h"

namespace mxpool {
namespace {

constexpr size_t kPage = 2 * kMiB;

__global__ void Fill(int* values, int value) { values[threadIdx.x] = value; }

__global__ void StoreVector(int* values) { *reinterpret_cast<uint4*>(values) = {1, 2, 3, 4}; }

__global__ void Reverse(int* values, bool waits) {
  __shared__ int staged[kCount];
  staged[threadIdx.x] = values[threadIdx.x] + static_cast<int>(threadIdx.x);
  if (waits) __syncthreads();
  values[threadIdx.x] = staged[kCount - 1 - threadIdx.x];
}

__global__ void SumWarps(int* values, unsigned taking_part) {
  int sum = static_cast<int>(threadIdx.x);
  if (threadIdx.x >= taking_part) return;
  for (unsigned distance = 16; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(~0U, sum, distance);
  values[threadIdx.x] = sum;
}

__global__ void WaitIfBelow(unsigned limit) {
  if (threadIdx.x < limit) __syncthreads();
}

__global__ void WaitInTwoPlaces() {
  if (threadIdx.x % 2 == 0) __syncthreads();
  if (threadIdx.x % 2 == 1) __syncthreads();
}

__global__ void NeverLoaded() {}

BOOST_FIXTURE_TEST_SUITE(emulator_rules, Gpu)

BOOST_AUTO_TEST_CASE(host_code_cannot_touch_device_memory) {
  BOOST_TEST(Run(kCount, Fill, values, 1) == cudaSuccess);
  BOOST_TEST(WTERMSIG(StatusOfChild([&] { return values[0] == 1; })) == SIGSEGV);
}

BOOST_AUTO_TEST_CASE(kernels_cannot_touch_the_hosts_or_another_devices_memory) {
  std::vector<int> pageable(kCount);
  BOOST_TEST(Run(kCount, Fill, pageable.data(), 1) == cudaErrorInvalidValue);
  void* foreign = nullptr;
  MXPOOL_CUDA(cudaSetDevice, 1);
  MXPOOL_CUDA(cudaMalloc, &foreign, 256);
  BOOST_TEST(Run(kCount, Fill, values, 1) == cudaErrorInvalidResourceHandle);
  MXPOOL_CUDA(cudaSetDevice, 0);
  BOOST_TEST(Run(kCount, Fill, static_cast<int*>(foreign), 1) == cudaErrorIllegalAddress);
}

BOOST_AUTO_TEST_CASE(a_stream_serves_only_its_own_context) {
  CUctx_st created{0};
  CUcontext popped = nullptr;
  MXPOOL_CUDA(Driver().cuCtxPushCurrent, &created);
  BOOST_TEST(Run(kCount, Fill, values, 1) == cudaErrorInvalidResourceHandle);
  MXPOOL_CUDA(Driver().cuCtxPopCurrent, &popped);
  BOOST_TEST(Run(kCount, Fill, values, 1) == cudaSuccess);
}

BOOST_AUTO_TEST_CASE(setting_the_device_loses_the_context_that_was_current) {
  CUctx_st created{0};
  CUcontext popped = nullptr;
  MXPOOL_CUDA(Driver().cuCtxPushCurrent, &created);
  MXPOOL_CUDA(cudaSetDevice, 0);
  MXPOOL_CUDA(Driver().cuCtxPopCurrent, &popped);
  BOOST_TEST(popped != &created);
}

BOOST_AUTO_TEST_CASE(fresh_memory_is_poisoned) {
  const Setting unchecked("checks_reads", 0);
  MXPOOL_CUDA(cudaMalloc, reinterpret_cast<void**>(&values), kCount * sizeof(int));
  BOOST_TEST(static_cast<unsigned>(Read(5)) == 0xCDCDCDCD);
}

BOOST_AUTO_TEST_CASE(an_overrun_faults_and_the_error_sticks) {
  BOOST_TEST(cudaMemsetAsync(values, 0, kCount * sizeof(int) + 1, stream) == cudaErrorInvalidValue);
  BOOST_TEST(Launch(1, kCount + 1, Fill, values, 1) == cudaSuccess);
  BOOST_TEST(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
  BOOST_TEST(cudaGetLastError() == cudaErrorIllegalAddress);
  BOOST_TEST(cudaStreamSynchronize(other) == cudaErrorIllegalAddress);
}

#ifndef __SANITIZE_ADDRESS__  // which stops the program at the write itself
BOOST_AUTO_TEST_CASE(an_overrun_inside_the_pools_pages_is_caught_at_the_free) {
  stream = CudaStream::Native(ComputeStream(Context::Gpu()));
  for (const int written : {10, 11}) {
    {
      const DenseArray block(Context::Gpu(), Shape{10}, DType::kInt32, "a test");
      BOOST_TEST(Run(written, Fill, block.data_as<int>(), 1) == cudaSuccess);
    }
    BOOST_TEST(cudaStreamSynchronize(stream) == (written == 10 ? 0 : cudaErrorIllegalAddress));
  }
}

BOOST_AUTO_TEST_CASE(a_block_that_is_freed_early_reads_as_poison) {
  const Setting unchecked("checks_reads", 0);
  Stream& compute = ComputeStream(Context::Gpu());
  values = ToDevice(std::vector<int>(kCount, 7), Shape{kCount}, DType::kInt32).data_as<int>();
  compute.Synchronize();
  BOOST_TEST(static_cast<unsigned>(Read(0)) == 0xDDDDDDDD);
}
#endif

BOOST_AUTO_TEST_CASE(nothing_runs_until_the_host_waits) {
  pinned[0] = 0;
  MXPOOL_CUDA(Launch, 1, kCount, Fill, values, 7);
  StartDownload(stream);
  BOOST_TEST(pinned[0] == 0);
  MXPOOL_CUDA(cudaStreamSynchronize, stream);
  BOOST_TEST(pinned[0] == 7);
}

BOOST_AUTO_TEST_CASE(a_missing_wait_between_streams_gives_a_wrong_answer) {
  cudaEvent_t filled = nullptr;
  MXPOOL_CUDA(cudaEventCreateWithFlags, &filled, cudaEventDisableTiming);
  for (const bool waits : {true, false}) {
    int wrong = 0;
    for (int seed = 1; seed <= 20; ++seed) {
      const Setting order("seed", seed);
      MXPOOL_CUDA(Launch, 1, kCount, Fill, values, seed);
      MXPOOL_CUDA(cudaEventRecord, filled, stream);
      if (waits) MXPOOL_CUDA(cudaStreamWaitEvent, other, filled, 0);
      StartDownload(other);
      MXPOOL_CUDA(cudaStreamSynchronize, other);
      wrong += pinned[0] != seed;
      MXPOOL_CUDA(cudaStreamSynchronize, stream);
    }
    BOOST_TEST((waits ? wrong == 0 : wrong > 0));
  }
  MXPOOL_CUDA(cudaEventDestroy, filled);
}

BOOST_AUTO_TEST_CASE(other_streams_do_not_wait_for_the_legacy_stream_unasked) {
  cudaEvent_t filled = nullptr;
  MXPOOL_CUDA(cudaEventCreateWithFlags, &filled, cudaEventDisableTiming);
  for (const bool waits : {true, false}) {
    int wrong = 0;
    for (int round = 1; round <= 20; ++round) {
      MXPOOL_CUDA(cudaMemsetAsync, values, round, 1, cudaStreamLegacy);
      MXPOOL_CUDA(cudaEventRecord, filled, cudaStreamLegacy);
      if (waits) MXPOOL_CUDA(cudaStreamWaitEvent, stream, filled, 0);
      wrong += (Read(0) & 0xFF) != round;
      MXPOOL_CUDA(cudaStreamSynchronize, cudaStreamLegacy);
    }
    BOOST_TEST((waits ? wrong == 0 : wrong > 0));
  }
  MXPOOL_CUDA(cudaEventDestroy, filled);
}

BOOST_AUTO_TEST_CASE(a_copy_cannot_span_pinned_and_other_memory) {
  BOOST_TEST(cudaMemcpyAsync(values, pinned + 1, kCount * sizeof(int), cudaMemcpyHostToDevice,
                             stream) == cudaErrorInvalidValue);
}

BOOST_AUTO_TEST_CASE(launch_limits_hold) {
  for (const auto& [grid, block] : std::initializer_list<std::pair<dim3, dim3>>{
           {0, 1}, {1U << 31, 1}, {{1, 65536}, 1}, {{1, 1, 65536}, 1}, {1, 1025}, {1, {32, 33}}}) {
    BOOST_TEST(Launch(grid, block, WaitIfBelow, 0U) == cudaErrorInvalidConfiguration);
  }
  BOOST_TEST(Run(1024, WaitIfBelow, 0U) == cudaSuccess);
}

BOOST_AUTO_TEST_CASE(a_misaligned_vector_faults) {
  BOOST_TEST(Run(1, StoreVector, values + 4) == cudaSuccess);
  BOOST_TEST(Run(1, StoreVector, values + 1) == cudaErrorMisalignedAddress);
}

BOOST_AUTO_TEST_CASE(shared_memory_needs_its_barrier) {
  for (const bool waits : {true, false}) {
    const int base = waits ? 100 : 200;
    BOOST_TEST(Run(kCount, Fill, values, base) == cudaSuccess);
    BOOST_TEST(Run(kCount, Reverse, values, waits) == cudaSuccess);
    BOOST_TEST((Read(0) == base + kCount - 1 && Read(kCount - 1) == base) == waits);
  }
}

BOOST_AUTO_TEST_CASE(barriers_and_shuffles_must_be_uniform) {
  BOOST_TEST(Run(kCount, WaitIfBelow, 64U) == cudaSuccess);
  BOOST_TEST(Run(kCount, WaitIfBelow, 63U) == cudaErrorLaunchFailure);
  BOOST_TEST(Run(kCount, WaitInTwoPlaces) == cudaErrorLaunchFailure);
  BOOST_TEST(Run(kCount, SumWarps, values, 64U) == cudaSuccess);
  BOOST_TEST(Read(3) == 31 * 32 / 2);
  BOOST_TEST(Read(40) == 31 * 32 / 2 + 32 * 32);
  BOOST_TEST(Run(kCount, SumWarps, values, 50U) == cudaErrorLaunchFailure);
}

BOOST_AUTO_TEST_CASE(virtual_memory_rules_hold) {
  const DriverCalls& cu = Driver();
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED,
                                       {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  CUmemGenericAllocationHandle pages = 0;
  BOOST_TEST(cu.cuMemAddressReserve(&base, kPage + 4096, 0, 0, 0) == CUDA_ERROR_INVALID_VALUE);
  MXPOOL_CUDA(cu.cuMemAddressReserve, &base, 4 * kPage, 0, 0, 0);
  MXPOOL_CUDA(cu.cuMemCreate, &pages, 2 * kPage, &properties, 0);
  BOOST_TEST(cu.cuMemMap(base, kPage, kPage, pages, 0) == CUDA_ERROR_INVALID_VALUE);
  BOOST_TEST(cu.cuMemMap(base + 3 * kPage, 2 * kPage, 0, pages, 0) == CUDA_ERROR_INVALID_VALUE);
  MXPOOL_CUDA(cu.cuMemMap, base, 2 * kPage, 0, pages, 0);

  auto* mapped = static_cast<int*>(PointerTo(base));
  BOOST_TEST(Run(1, Fill, mapped, 1) == cudaErrorIllegalAddress);
  MXPOOL_CUDA(cu.cuMemSetAccess, base, 2 * kPage, &access, 1);
  BOOST_TEST(Run(1, Fill, mapped, 1) == cudaSuccess);
  BOOST_TEST(cu.cuMemUnmap(base, kPage) == CUDA_ERROR_INVALID_VALUE);
  BOOST_TEST(cu.cuMemAddressFree(base, 4 * kPage) == CUDA_ERROR_INVALID_VALUE);

  const int64_t held = cuda_emulator_get("device_bytes");
  MXPOOL_CUDA(cu.cuMemRelease, pages);
  BOOST_TEST(cuda_emulator_get("device_bytes") == held);
  MXPOOL_CUDA(Launch, 1, 1, Fill, mapped, 1);
  MXPOOL_CUDA(cu.cuMemUnmap, base, 2 * kPage);
  BOOST_TEST(cuda_emulator_get("device_bytes") == held - 2 * static_cast<int64_t>(kPage));
  BOOST_TEST(cu.cuMemAddressFree(base, 2 * kPage) == CUDA_ERROR_INVALID_VALUE);
  BOOST_TEST(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
}

BOOST_AUTO_TEST_CASE(a_peer_reaches_only_mappings_that_were_opened_to_it) {
  Device& peer = Device::Get(Context::Gpu(1));
  const auto pool = std::make_unique<Pool>(peer, nullptr, kPage, "a test's");
  auto* theirs = static_cast<int*>(pool->Allocate(kPage, peer.stream(kComputeStream)));
  peer.Synchronize();
  BOOST_TEST(Run(1, Fill, theirs, 1) == cudaErrorIllegalAddress);
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  MXPOOL_CUDA(Driver().cuMemSetAccess, AddressOf(theirs), kPage, &access, 1);
  BOOST_TEST(Run(1, Fill, theirs, 1) == cudaSuccess);
}

BOOST_AUTO_TEST_CASE(cub_demands_its_scratch_and_dirties_it) {
  size_t bytes = 0;
  pinned[4] = 1;
  const auto select = [&](void* scratch) {
    return cub::DeviceSelect::Flagged(scratch, bytes, thrust::counting_iterator<int>(10),
                                      pinned + 4, pinned, pinned + 1, 1, stream);
  };
  MXPOOL_CUDA(select, nullptr);
  MXPOOL_CUDA(cudaMalloc, reinterpret_cast<void**>(&values), bytes);
  --bytes;
  BOOST_TEST(select(values) == cudaErrorInvalidValue);
  ++bytes;
  BOOST_TEST(Run(kCount, Fill, values, 7) == cudaSuccess);
  MXPOOL_CUDA(select, values);
  MXPOOL_CUDA(cudaStreamSynchronize, stream);
  BOOST_TEST(pinned[0] == 10);
  BOOST_TEST(Read(0) != 7);
}

BOOST_AUTO_TEST_CASE(a_first_launch_needs_memory_and_the_error_lingers) {
  {
    const Setting full("outside", cuda_emulator_get("capacity"));
    BOOST_TEST(Run(1, NeverLoaded) == cudaErrorMemoryAllocation);
  }
  BOOST_TEST(Run(1, NeverLoaded) == cudaSuccess);
  BOOST_TEST(cudaGetLastError() == cudaErrorMemoryAllocation);
  BOOST_TEST(cudaGetLastError() == cudaSuccess);
}

BOOST_AUTO_TEST_CASE(a_forked_child_cannot_call_cuda) {
  BOOST_TEST(StatusOfChild([&] { return cudaFree(values) == cudaErrorInitializationError; }) == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
