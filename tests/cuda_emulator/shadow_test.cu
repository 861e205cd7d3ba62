// Planted races between blocks, and planted reads of memory that nothing wrote.
#include "tests/cuda_emulator/fixture.h"

#ifdef CUDA_EMULATOR_SEES_ACCESSES
namespace mxpool {
namespace {

enum class Touch { kRead, kWrite, kAdd, kAtomicAdd };

__global__ void TouchByBlock(int* values, int distance, Touch first, Touch second) {
  int* value = values + (blockIdx.x == 0 ? 0 : distance);
  switch (blockIdx.x == 0 ? first : second) {
    case Touch::kRead: values[kCount - 1 - blockIdx.x] = *value; break;
    case Touch::kWrite: *value = 1; break;
    case Touch::kAdd: *value += 1; break;
    case Touch::kAtomicAdd: atomicAdd(value, 1);
  }
}

// Each block takes one byte, except that the last takes the byte at `last`.
__global__ void WriteOwnByte(uint8_t* bytes, unsigned last) {
  bytes[blockIdx.x + 1 < gridDim.x ? blockIdx.x : last] = 1;
}

template <typename T>
__global__ void CopyOne(T* to, const T* from) {
  *to = *from;
}

BOOST_FIXTURE_TEST_SUITE(shadow_rules, Gpu)

BOOST_AUTO_TEST_CASE(blocks_share_bytes_only_to_read_them_or_by_atomics) {
  const auto touches = {Touch::kRead, Touch::kWrite, Touch::kAdd, Touch::kAtomicAdd};
  for (const Touch first : touches) {
    for (const Touch second : touches) {
      const bool may_share =
          first == second && (first == Touch::kRead || first == Touch::kAtomicAdd);
      BOOST_TEST(Await(Launch(2, 4, TouchByBlock, values, 1, first, second)) == cudaSuccess);
      BOOST_TEST(Await(Launch(2, 4, TouchByBlock, values, 0, first, second)) ==
                 (may_share ? cudaSuccess : cudaErrorLaunchFailure));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_race_is_seen_to_the_byte_whichever_blocks_come_between) {
  auto* bytes = reinterpret_cast<uint8_t*>(values);
  BOOST_TEST(Await(Launch(20, 1, WriteOwnByte, bytes, 19U)) == cudaSuccess);
  BOOST_TEST(Await(Launch(20, 1, WriteOwnByte, bytes, 1U)) == cudaErrorLaunchFailure);
}

BOOST_AUTO_TEST_CASE(only_what_was_written_may_be_read) {
  uint8_t* fresh = nullptr;
  MXPOOL_CUDA(cudaMalloc, reinterpret_cast<void**>(&fresh), 256);
  const auto check = [&](cudaError_t expected) {
    BOOST_TEST(Run(1, CopyOne<uint4>, reinterpret_cast<uint4*>(values),
                   reinterpret_cast<uint4*>(fresh)) == expected);
    BOOST_TEST(Await(cudaMemcpyAsync(pinned, fresh + 1, 15, cudaMemcpyDeviceToHost, stream)) ==
               expected);
  };
  MXPOOL_CUDA(cudaMemsetAsync, fresh, 0, 5, stream);
  MXPOOL_CUDA(cudaMemcpyAsync, fresh + 5, pinned, 5, cudaMemcpyHostToDevice, stream);
  MXPOOL_CUDA(cudaMemcpyAsync, fresh + 10, values, 5, cudaMemcpyDeviceToDevice, stream);
  check(cudaErrorLaunchFailure);
  BOOST_TEST(Run(1, WriteOwnByte, fresh, 15U) == cudaSuccess);
  check(cudaSuccess);
  BOOST_TEST(Run(1, TouchByBlock, reinterpret_cast<int*>(fresh + 16), 0, Touch::kAtomicAdd,
                 Touch::kAtomicAdd) == cudaErrorLaunchFailure);
}

BOOST_AUTO_TEST_CASE(a_block_of_the_pool_is_unwritten_again_when_it_is_reused) {
  stream = CudaStream::Native(ComputeStream(Context::Gpu()));
  const int* address = nullptr;
  {
    const DenseArray written = ToDevice(std::vector<int>{7}, Shape{1}, DType::kInt32);
    address = written.data_as<int>();
    BOOST_TEST(Run(1, CopyOne<int>, values, address) == cudaSuccess);
  }
  const DenseArray reused(Context::Gpu(), Shape{1}, DType::kInt32, "a test");
  BOOST_REQUIRE(reused.data_as<int>() == address);
  BOOST_TEST(Run(1, CopyOne<int>, values, address) == cudaErrorLaunchFailure);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
#endif
