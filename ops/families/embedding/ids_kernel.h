#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "mxpool/choices.h"
#include "storage/array/dtype.h"
#include "storage/base/arithmetic.h"
#include "storage/device/stream.h"

namespace mxpool {

constexpr int64_t kBadId = -1;
// Past this, float32 no longer holds every integer.
constexpr int64_t kFloat32Exact = int64_t{1} << 24;

struct IdRule {
  int64_t limit;  // positive
  IdMode mode;

  template <typename T>
  MXPOOL_HOST_DEVICE bool IsRounded(T id) const {
    return std::is_same_v<T, float> && limit > kFloat32Exact &&
           Widen(id) > static_cast<float>(kFloat32Exact);
  }

  template <typename T>
  MXPOOL_HOST_DEVICE int64_t Resolve(T id) const {
    const auto value = Widen(id);
    int64_t index = 0;
    if constexpr (std::is_floating_point_v<decltype(value)>) {
      // Compare as a double, because the ids' dtype may be unable to represent the limit.
      const double real = value;
      if (IsNan(real) || IsRounded(id)) return kBadId;
      if (real >= 0 && real <= static_cast<double>(limit - 1)) {
        index = static_cast<int64_t>(real);
      } else if (mode == IdMode::kWrap) {
        const double rest = fmod(real, static_cast<double>(limit));
        if (IsNan(rest)) return kBadId;
        index = static_cast<int64_t>(rest);
      } else {
        index = real < 0 ? -1 : limit;
      }
    } else {
      index = value;  // NOLINT(bugprone-signed-char-misuse): int8 is a number
    }
    if (index >= 0 && index < limit) return index;
    if (mode == IdMode::kRaise) return kBadId;
    if (mode == IdMode::kClip) return index < 0 ? 0 : limit - 1;
    return (index % limit + limit) % limit;
  }
};

struct ResolveTask {
  const std::byte* ids;
  DType dtype;
  int64_t count;
  IdRule rule;
  int64_t* indices;  // on a GPU, null if the ids are only to be checked
};

// For ids of which none can be bad. It does not wait.
void ConvertIdsOnGpu(Stream& stream, const ResolveTask& task);
// Waits, and returns the position of the first bad id, or the count.
int64_t CheckIdsOnGpu(Stream& stream, const ResolveTask& task);

}  // namespace mxpool
