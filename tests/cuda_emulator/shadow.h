// What is known of each byte of device memory: whether anything has written it, and which blocks of
// the running launch have touched it. Blocks run one after another, so a race between them would
// otherwise give a right answer.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_emulator {

enum class Access { kRead, kWrite, kAtomic };

// For memory that comes into being, unwritten, and for memory that is gone.
void AddShadow(uintptr_t base, size_t bytes);
void DropShadow(uintptr_t base, size_t bytes);

// For work outside kernels. These ignore memory that is not a device's.
void SetWritten(const void* memory, size_t bytes, bool written);
void RequireWritten(const void* memory, size_t bytes);

void BeginLaunch();
// Faults if a kernel's access races with another block's, or reads what nothing wrote.
void CheckAccess(uintptr_t address, size_t bytes, Access access, const void* instruction);

}  // namespace cuda_emulator
