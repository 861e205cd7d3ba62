#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "storage/base/api.h"

namespace mxpool {

// Part p sums the hashes of `length` words, `step` apart, from word p * part_step on.
struct HashWords {
  const std::byte* bytes;
  int64_t size;
  int64_t part_step;
  int64_t step;
  int64_t length;
  uint64_t* sums;

  // The key depends on the place, so that moving values about changes the sum.
  MXPOOL_HOST_DEVICE static uint64_t Hash(uint64_t word, uint64_t place) {
    const uint64_t keyed = word ^ (place + 1) * 0x9E3779B97F4A7C15;
    const auto product = static_cast<unsigned __int128>(keyed) * 0xD1342543DE82EF95;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  MXPOOL_HOST_DEVICE void operator()(int64_t part) const {
    const int64_t first = part * part_step;
    const int64_t end = first + length * step < size / 8 ? first + length * step : size / 8;
    uint64_t sum = 0;
    for (int64_t place = first; place < end; place += step) {
      uint64_t word = 0;
      std::memcpy(&word, bytes + place * 8, 8);
      sum += Hash(word, place);
    }
    for (int64_t at = size / 8 * 8; part == 0 && at < size; ++at)
      sum += Hash(static_cast<uint64_t>(bytes[at]), at);
    sums[part] = sum;
  }
};

}  // namespace mxpool
