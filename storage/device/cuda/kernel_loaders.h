// CUDA loads a kernel at its first launch, and loading takes device memory. So every kernel
// registers a loader, and a GPU runs them all before its pool takes anything.
#pragma once

#include <cstddef>

#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

constexpr size_t kLoaderScratchBytes = kMiB;

// `scratch` is device memory for loaders that have to run their kernels, as CUB's do.
using KernelLoader = void (*)(Stream& stream, void* scratch);

// Always returns true, so that a static initialiser can call it.
bool RegisterKernelLoader(KernelLoader loader);

void LoadKernels(Stream& stream);

}  // namespace mxpool
