// Counts memory transactions. The n-th time that a warp's threads reach one load or store is one
// request, and it costs each 32-byte sector of device memory that they touch. No cache is modelled.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_emulator {

[[gnu::noinline]] void CountSectors(uintptr_t address, size_t bytes, const void* instruction);

}  // namespace cuda_emulator
