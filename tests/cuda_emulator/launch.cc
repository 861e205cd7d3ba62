// What a launch must obey, and the lazy loading of kernels.
#include <cstring>
#include <map>
#include <utility>

#include "tests/cuda_emulator/block.h"
#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/memory.h"
#include "tests/cuda_emulator/shadow.h"
#include "tests/cuda_emulator/streams.h"

namespace cuda_emulator {
namespace {

constexpr int64_t kKernelBytes = 64 << 10;
constexpr size_t kMaxArgumentBytes = 4096;

constexpr size_t kDefaultSharedBytes = 48 << 10;

// The dynamic shared memory that each kernel on each device may have.
auto& loaded = *new std::map<std::pair<int, const void*>, size_t>;

cudaError_t Load(const void* kernel, bool lazily) {
  if (loaded.count({CurrentDevice(), kernel}) > 0) return cudaSuccess;
  if (!Charge(CurrentDevice(), kKernelBytes)) return cudaErrorMemoryAllocation;
  loaded[{CurrentDevice(), kernel}] = kDefaultSharedBytes;
  TheMachine().lazy_loads += lazily;
  return cudaSuccess;
}

uint64_t Volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

bool IsWithinLimits(dim3 grid, dim3 block) {
  return Volume(grid) > 0 && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535 &&
         Volume(block) > 0 && Volume(block) <= 1024 && block.z <= 64;
}

// Kernels run as host code, so reading the host's memory would work here and fail on a GPU.
bool HoldsHostPointer(std::string_view argument) {
  for (size_t at = 0; at + sizeof(uintptr_t) <= argument.size(); at += sizeof(uintptr_t)) {
    uintptr_t word = 0;
    std::memcpy(&word, argument.data() + at, sizeof(word));
    if (IsPageableHostMemory(word)) return true;
  }
  return false;
}

}  // namespace

cudaError_t LoadKernel(const void* kernel, cudaFuncAttributes& attributes) {
  return RuntimeCall([&] {
    attributes.ptxVersion = static_cast<int>(TheMachine().compute_capability);
    return Load(kernel, false);
  });
}

cudaError_t AllowSharedBytes(const void* kernel, int bytes) {
  return RuntimeCall([&] {
    if (bytes > (TheMachine().compute_capability < 80 ? 64 << 10 : kMostSharedBytes))
      return Violation(cudaErrorInvalidValue, "not every such GPU has that much shared memory");
    if (const cudaError_t status = Load(kernel, false)) return status;
    loaded[{CurrentDevice(), kernel}] = bytes;
    return cudaSuccess;
  });
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::vector<std::string_view>& arguments, std::function<void()> thread) {
  return RuntimeCall([&] {
    if (!IsOnCurrentDevice(config.stream)) return cudaErrorInvalidResourceHandle;
    if (!IsWithinLimits(config.gridDim, config.blockDim)) {
      return Violation(cudaErrorInvalidConfiguration, "a launch is outside the limits");
    }
    size_t argument_bytes = 0;
    for (const std::string_view argument : arguments) {
      argument_bytes += argument.size();
      if (HoldsHostPointer(argument)) {
        return Violation(cudaErrorInvalidValue, "a kernel was given pageable host memory");
      }
    }
    if (argument_bytes > kMaxArgumentBytes) {
      return Violation(cudaErrorInvalidValue, "a kernel's arguments pass 4 KiB");
    }
    if (const cudaError_t status = Load(kernel, true)) return status;
    if (config.dynamicSmemBytes > loaded[{CurrentDevice(), kernel}])
      return Violation(cudaErrorInvalidValue, "a launch wants more shared memory than it may have");
    ++TheMachine().launches;
    if (TheMachine().runs_kernels == 0) thread = nullptr;
    Enqueue(config.stream, Work::kKernel, [config, thread = std::move(thread)] {
      if (!thread) return;
      gridDim = config.gridDim;
      counts_sectors = TheMachine().counts_sectors != 0;
      blockDim = config.blockDim;
      BeginLaunch();
      const uint64_t blocks = Volume(gridDim);
      const bool backwards = Random() % 2 == 0;
      for (uint64_t i = 0; i < blocks; ++i) {
        blockIdx = Coordinates(backwards ? blocks - 1 - i : i, gridDim);
        RunBlock(thread, config.dynamicSmemBytes, backwards);
      }
    });
    return cudaSuccess;
  });
}

}  // namespace cuda_emulator
