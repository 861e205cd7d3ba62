#pragma once

#include <cmath>
#include <cstdint>

#include "storage/array/dtype.h"

namespace mxpool {

enum class Distribution { kBits, kUniform, kNormal };

// SplitMix64's finaliser.
MXPOOL_HOST_DEVICE uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Scrambling twice keeps the sequences of two keys from being shifts of each other.
MXPOOL_HOST_DEVICE uint64_t RandomBits(uint64_t key, uint64_t index) {
  return Scramble(key ^ Scramble(key + index * 0x9E3779B97F4A7C15));
}

// Draws a number for each of the element indices in `indices`.
struct DrawNumbers {
  Distribution distribution;
  uint64_t key;
  DType dtype;
  const int64_t* indices;
  std::byte* out;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const uint64_t bits = RandomBits(key, indices[i]);
    if (distribution == Distribution::kBits) {
      reinterpret_cast<int64_t*>(out)[i] = static_cast<int64_t>(bits >> 1);
    } else if (dtype == DType::kFloat32) {
      reinterpret_cast<float*>(out)[i] = Real<float, 24>(bits);
    } else {
      reinterpret_cast<double*>(out)[i] = Real<double, 53>(bits);
    }
  }

  template <typename T, int kDigits>
  MXPOOL_HOST_DEVICE T Real(uint64_t bits) const {
    const auto unit = [](uint64_t word) {
      return static_cast<T>(static_cast<int64_t>(word >> (64 - kDigits))) /
             static_cast<T>(int64_t{1} << kDigits);
    };
    if (distribution == Distribution::kUniform) return unit(bits);
    // Marsaglia's polar method, which needs no cosine.
    for (;; bits = Scramble(bits + key) + 1) {
      const T x = 2 * unit(bits) - 1;
      const T y = 2 * unit(Scramble(~bits)) - 1;
      const T square = x * x + y * y;
      if (square != 0 && square < 1) return x * std::sqrt(-2 * std::log(square) / square);
    }
  }
};

}  // namespace mxpool
