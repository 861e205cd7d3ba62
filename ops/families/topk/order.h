// The one order of top-k: by value, with -0 equal to +0 and NaN last, then by index.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <limits>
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
  // `bar` unless it clears the threshold. Every value clears a threshold of NaN.
  template <typename T>
  T Threshold(const Entry& bar, int64_t from) const {
    const auto value = ValueOf<T>(bar);
    if (bar.index() < from) return value;  // ties lose
    using Limits = std::numeric_limits<T>;
    const T slack = std::fabs(value) * Limits::epsilon() + Limits::min();
    if (slack == INFINITY) return NAN;
    return ascending ? value + slack : value - slack;
  }

  // A bar that a value beats if it is this good or better, whatever its index.
  MXPOOL_HOST_DEVICE Entry BarAt(double value) const {
    return {EntryOf(value, 0).key, INT64_MAX - 1};
  }

  template <typename T>
  MXPOOL_HOST_DEVICE bool Clears(T value, T threshold) const {
    return !(ascending ? value >= threshold : value <= threshold);
  }
};

// The columns to leave out of each row, as a csr array holds them. Both pointers are null if
// nothing is left out.
struct Exclusions {
  const int64_t* indptr = nullptr;
  const int64_t* indices = nullptr;
  int64_t step = 1;  // 0 if one list serves every row

  Exclusions From(int64_t row) const {
    return {indptr != nullptr ? indptr + row * step : nullptr, indices, step};
  }

  MXPOOL_HOST_DEVICE int64_t Begin(int64_t row) const { return indptr[row * step]; }
  MXPOOL_HOST_DEVICE int64_t End(int64_t row) const { return indptr[row * step + 1]; }
  MXPOOL_HOST_DEVICE bool Has(int64_t row, int64_t column) const {
    if (indptr == nullptr) return false;
    const int64_t at = LowerBound(indices, Begin(row), End(row), column);
    return at < End(row) && indices[at] == column;
  }
};

}  // namespace mxpool
