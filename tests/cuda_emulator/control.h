// How tests steer the emulator. machine.h lists the settings and counters. The environment gives
// their first values, as in CUDA_EMULATOR=devices=1,virtual_memory=0.
#pragma once

#include <cstdint>

// Plain C, for Python's ctypes. An unknown name aborts.
extern "C" {
__attribute__((visibility("default"))) void cuda_emulator_set(const char* name, int64_t value);
__attribute__((visibility("default"))) int64_t cuda_emulator_get(const char* name);
// A cudaStream_t on gpu(0), as another library would make.
__attribute__((visibility("default"))) void* cuda_emulator_new_stream();
}
