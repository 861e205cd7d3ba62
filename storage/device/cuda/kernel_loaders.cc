#include "storage/device/cuda/kernel_loaders.h"

#include <memory>
#include <vector>

#include "storage/device/cuda/runtime.h"

namespace mxpool {
namespace {

std::vector<KernelLoader>& Loaders() {
  static std::vector<KernelLoader> loaders;
  return loaders;
}

}  // namespace

bool RegisterKernelLoader(KernelLoader loader) {
  Loaders().push_back(loader);
  return true;
}

void LoadKernels(Stream& stream) {
  const CurrentDevice current(stream.context().id);
  void* scratch = nullptr;
  MXPOOL_CUDA(cudaMalloc, &scratch, kLoaderScratchBytes);
  const auto release = [](void* memory) { IgnoreFailure(cudaFree(memory)); };
  const std::unique_ptr<void, decltype(release)> owner(scratch, release);
  for (const KernelLoader loader : Loaders()) loader(stream, scratch);
  stream.Synchronize();
}

}  // namespace mxpool
