#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>

namespace cuda_emulator {

inline dim3 Coordinates(uint64_t number, dim3 size) {
  if (number < size.x) return {static_cast<unsigned>(number), 0, 0};
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

// Runs each thread of the block that blockIdx names.
void RunBlock(const std::function<void()>& thread, bool backwards);

}  // namespace cuda_emulator
