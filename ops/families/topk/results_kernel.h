// Kernels that turn a search's entries into results, on the device that found them.
#pragma once

#include "ops/engine/region/region.h"
#include "ops/families/elementwise/convert.h"
#include "ops/families/topk/order.h"
#include "storage/device/for_each.h"

namespace mxpool {

// Writes the first k of each row's `taken` entries as values and indices. Further slots are empty.
struct WriteBest {
  const Entry* entries;
  int64_t taken;
  int64_t k;
  Order order;
  Axis rows;  // where each row goes
  DType value_dtype;
  DType index_dtype;
  std::byte* values;  // either may be null
  std::byte* indices;
  const int64_t* columns = nullptr;  // what each entry's index stands for, if not itself

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const Division place = Divide(i, k);
    const Entry entry = place.remainder < taken ? entries[place.quotient * taken + place.remainder]
                                                : Entry::Empty();
    const int64_t index = entry.is_empty()     ? -1
                          : columns != nullptr ? columns[entry.index()]
                                               : entry.index();
    const int64_t at = rows[place.quotient] * k + place.remainder;
    VisitDType(index_dtype, [&](auto zero) {
      using T = decltype(zero);
      if (indices != nullptr) reinterpret_cast<T*>(indices)[at] = Convert<T>(index);
    });
    if (values == nullptr) return;
    VisitDType(value_dtype, [&](auto zero) {
      using T = decltype(zero);
      using Wide = decltype(Widen(zero));
      reinterpret_cast<T*>(values)[at] =
          Convert<T>(entry.is_empty() ? Worst<Wide>() : order.ValueOf<Wide>(entry));
    });
  }

  template <typename T>
  MXPOOL_HOST_DEVICE T Worst() const {
    if constexpr (std::is_floating_point_v<T>) {
      return order.ascending ? INFINITY : -INFINITY;
    } else {
      const auto lowest =
          static_cast<T>(std::is_signed_v<T> ? uint64_t{1} << (8 * sizeof(T) - 1) : 0);
      return order.ascending ? static_cast<T>(~lowest) : lowest;
    }
  }
};

struct ListValues {
  const Entry* entries;
  Order order;
  float* values;

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    values[i] = order.ValueOf<float>(entries[i]);
  }
};

// Runs after one of a head's steps. Widens each row's last value by the step's rounding error, so
// that it still bounds the columns that were left out (steps.h).
struct LoosenBound {
  float* values;
  const float* operands;  // the step's other operand, laid out like `values`, or null
  int64_t taken;
  Order order;
  bool is_exact;
  bool needs_positive;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    constexpr float kError = 16 * FLT_EPSILON;
    float& bound = values[(row + 1) * taken - 1];
    if (operands != nullptr) {
      const float operand = operands[row * taken];
      if (!(std::fabs(operand) <= FLT_MAX) || (needs_positive && operand <= 0)) bound = NAN;
    }
    if (is_exact || IsNan(bound)) return;
    const float finite = std::fmin(std::fmax(bound, -FLT_MAX), FLT_MAX);
    const float slack = kError * std::fabs(finite) + FLT_MIN;
    bound = order.ascending ? finite - slack : finite + slack;
  }
};

// Reorders a row's entries by the steps' results. A step may round different scores to the same
// result, and then a column that was left out could win the tie by its lower index. Flags the rows
// in which the bound does not rule that out.
struct ReorderByResults {
  LoosenBound last_step;  // runs here, which saves a launch
  Entry* entries;
  int64_t k;
  uint8_t* doubtful;

  MXPOOL_HOST_DEVICE void operator()(int64_t row) const {
    last_step(row);
    const float* results = last_step.values;
    const int64_t taken = last_step.taken;
    const Order order = last_step.order;
    Entry* own = entries + row * taken;
    const float bound = results[(row + 1) * taken - 1];
    const bool took_all = own[taken - 1].is_empty();
    // An insertion sort, since few entries move. If many do, it gives up and flags the row, because
    // searching again is quicker.
    int64_t moves_left = 16 * taken + 1024;
    for (int64_t i = 0; i < taken - 1 && !own[i].is_empty() && moves_left > 0; ++i) {
      const Entry entry = order.EntryOf(results[row * taken + i], own[i].index());
      int64_t place = i;
      for (; place > 0 && entry < own[place - 1]; --place, --moves_left)
        own[place] = own[place - 1];
      own[place] = entry;
    }
    const bool is_clear =
        took_all || (!IsNan(bound) && own[k - 1].key < order.EntryOf(bound, 0).key);
    doubtful[row] = moves_left > 0 && is_clear ? 0 : 1;
  }
};

// Sets the flag if a value is NaN or of a magnitude above the limit.
struct FlagExcess {
  const float* values;
  float limit;
  int64_t* flag;

  // The result's top bit is set if the value is NaN or beyond the limit.
  MXPOOL_HOST_DEVICE uint32_t Headroom(int64_t i) const {
    return BitCast<uint32_t>(limit) - (BitCast<uint32_t>(values[i]) & INT32_MAX);
  }

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    if (Headroom(i) > INT32_MAX) RaiseFlag(flag);
  }
};

}  // namespace mxpool
