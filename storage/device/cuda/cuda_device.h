// What the rest of the library sees of CUDA. This header needs none of CUDA's own.
#pragma once

#include <memory>

#include "storage/device/device.h"

namespace mxpool {

int CountCudaDevices();
std::unique_ptr<Device> StartCudaDevice(int id);
PageSource& CudaPinnedPages();

// Throws in a child that was forked after CUDA had started.
void RefuseCudaAfterFork();

}  // namespace mxpool
