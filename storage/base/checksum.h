#pragma once

#include <cstddef>
#include <cstdint>

namespace mxpool {

// The 64-bit XXH3 of some bytes. Files hold it, so it must never change.
uint64_t Checksum(const void* data, size_t bytes);

}  // namespace mxpool
