#pragma once

#include "ops/engine/expr/primitive.h"

namespace mxpool {

// The squared distance of each query from each item, as float64. Its inputs are the two matrices,
// each of float32, float64 or int64, and perhaps a float32 bias for each item.
struct DistancesOp : NoSettings {
  static const Kind kKind;
};

// `bias` may be null.
ExprPtr Distances(const ExprPtr& queries, const ExprPtr& items, const ExprPtr& bias);

// Writes one distance for each index.
struct DistancesTask {
  struct Vectors {
    static constexpr int64_t kLowBits = 0x7FF;

    // A value is its high part plus its low one. Doubles hold both, and their gaps, for any int64.
    MXPOOL_HOST_DEVICE double High(int64_t at) const {
      if (dtype == DType::kFloat32) return reinterpret_cast<const float*>(values)[at];
      if (dtype == DType::kFloat64) return reinterpret_cast<const double*>(values)[at];
      return static_cast<double>(reinterpret_cast<const int64_t*>(values)[at] & ~kLowBits);
    }
    MXPOOL_HOST_DEVICE double Low(int64_t at) const {
      if (dtype != DType::kInt64) return 0;
      return static_cast<double>(reinterpret_cast<const int64_t*>(values)[at] & kLowBits);
    }

    DType dtype;
    const std::byte* values;
    int64_t count;
  };

  MXPOOL_HOST_DEVICE void operator()(int64_t i) const {
    const Division place = Divide(i, items.count);
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t a = place.quotient * depth + k;
      const int64_t b = place.remainder * depth + k;
      const double gap = (queries.High(a) - items.High(b)) + (queries.Low(a) - items.Low(b));
      sum += gap * gap;
    }
    out[i] = bias != nullptr ? sum + bias[place.remainder] : sum;
  }

  Vectors queries;
  Vectors items;
  int64_t depth;
  const float* bias;
  double* out;
};

void DistancesOnGpu(Stream& stream, const DistancesTask& task);

}  // namespace mxpool
