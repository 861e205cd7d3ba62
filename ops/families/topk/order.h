// The one order of top-k: by value, with -0 equal to +0 and NaN last, then by index.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/families/sparse/csr_kernel.h"
#include "storage/base/arithmetic.h"

namespace mxpool {

// A value and its index, encoded so that the better of two entries compares as less.
struct Entry {
  static constexpr uint64_t kNanKey = UINT64_MAX - 1;

  uint64_t key;
  int64_t tag;  // twice the index, plus 1 if the value is -0

  MXPOOL_HOST_DEVICE static Entry Empty() { return {UINT64_MAX, INT64_MAX}; }
  MXPOOL_HOST_DEVICE bool is_empty() const { return tag == INT64_MAX; }
  MXPOOL_HOST_DEVICE int64_t index() const { return tag / 2; }
  MXPOOL_HOST_DEVICE bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && tag < other.tag);
  }
};

// Converts between values and entries. T is float, double or int64_t.
struct Order {
  static constexpr uint64_t kSign = uint64_t{1} << 63;

  bool ascending;

  template <typename T>
  MXPOOL_HOST_DEVICE Entry EntryOf(T value, int64_t index) const {
    const uint64_t direction = ascending ? 0 : UINT64_MAX;
    if constexpr (std::is_integral_v<T>) {
      return {static_cast<uint64_t>(value) ^ kSign ^ direction, 2 * index};
    } else {
      if (IsNan(value)) return {Entry::kNanKey, 2 * index};
      const auto bits = BitCast<uint64_t>(static_cast<double>(value));
      return {(bits > kSign ? ~bits : bits | kSign) ^ direction,
              2 * index + (bits == kSign ? 1 : 0)};
    }
  }

  template <typename T>
  MXPOOL_HOST_DEVICE T ValueOf(const Entry& entry) const {
    const uint64_t rising = ascending ? entry.key : ~entry.key;
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(rising ^ kSign);
    } else {
      if (entry.key >= Entry::kNanKey) return NAN;
      const uint64_t bits = rising >= kSign ? rising ^ kSign : ~rising;
      return static_cast<T>(BitCast<double>(entry.tag % 2 != 0 ? kSign : bits));
    }
  }

  // The threshold for a quick test of floats: a value whose index is at least `from` cannot beat
  // `worst` unless it clears the threshold. Every value clears a threshold of NaN.
  MXPOOL_HOST_DEVICE float Threshold(const Entry& worst, int64_t from) const {
    const auto value = ValueOf<float>(worst);
    if (worst.index() < from) return value;  // ties lose
    const float slack = std::fabs(value) * FLT_EPSILON + FLT_MIN;
    if (slack == INFINITY) return NAN;
    return ascending ? value + slack : value - slack;
  }

  MXPOOL_HOST_DEVICE bool Clears(float value, float threshold) const {
    return !(ascending ? value >= threshold : value <= threshold);
  }
};

// The columns to leave out of each row, as a csr array holds them. Both pointers are null if
// nothing is left out.
struct Exclusions {
  const int64_t* indptr = nullptr;
  const int64_t* indices = nullptr;

  Exclusions From(int64_t row) const {
    return {indptr != nullptr ? indptr + row : nullptr, indices};
  }

  MXPOOL_HOST_DEVICE bool Has(int64_t row, int64_t column) const {
    if (indptr == nullptr) return false;
    const int64_t at = LowerBound(indices, indptr[row], indptr[row + 1], column);
    return at < indptr[row + 1] && indices[at] == column;
  }
};

}  // namespace mxpool
