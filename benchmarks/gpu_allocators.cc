#include "benchmarks/suites.h"
#include "storage/device/cuda/cuda_stream.h"

namespace mxpool {
namespace {

void ChurnCudaMalloc(benchmark::State& state) {
  const auto allocate = [](size_t bytes) {
    void* block = nullptr;
    MXPOOL_CUDA(cudaMalloc, &block, bytes);
    return block;
  };
  Churn(state, allocate, [](void* block) { MXPOOL_CUDA(cudaFree, block); });
}

void ChurnCudaMallocAsync(benchmark::State& state) {
  cudaStream_t stream = CudaStream::Native(ComputeStream(Context::Gpu()));
  cudaMemPool_t pool = nullptr;
  uint64_t keep_everything = UINT64_MAX;
  MXPOOL_CUDA(cudaDeviceGetDefaultMemPool, &pool, 0);
  MXPOOL_CUDA(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &keep_everything);
  const auto allocate = [&](size_t bytes) {
    void* block = nullptr;
    MXPOOL_CUDA(cudaMallocAsync, &block, bytes, stream);
    return block;
  };
  Churn(state, allocate, [&](void* block) { MXPOOL_CUDA(cudaFreeAsync, block, stream); });
  MXPOOL_CUDA(cudaStreamSynchronize, stream);
}

}  // namespace

// A fixed count, because each trial of another would repeat a slow set-up.
void RegisterGpuAllocators() {
  const auto add = [](const char* name, void (*churn)(benchmark::State&)) {
    return benchmark::RegisterBenchmark(name, churn)->Iterations(10'000)->UseRealTime()->Arg(1000);
  };
  add("gpu/churn/cudaMalloc", ChurnCudaMalloc);
  add("gpu/churn/cudaMallocAsync", ChurnCudaMallocAsync)->Arg(20'000);
}

}  // namespace mxpool
