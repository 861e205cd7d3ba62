#pragma once

#include <algorithm>
#include <atomic>

#include "ops/families/elementwise/map.h"
#include "ops/families/sweep/sweep.h"
#include "ops/families/topk/results_kernel.h"

namespace mxpool {

// A search puts NaN last, and its screens would never show one. This sink proves that float32
// scores have no NaN. For a fused product, it checks that the operands are too small for any sum to
// overflow.
class NanCheck {
 public:
  static Scratch Needs() { return Scratch::Local(sizeof(int64_t)); }

  NanCheck(int64_t rows, Workspace& workspace)
      : rows_(rows), stream_(workspace.stream()), on_device_(workspace.Take<int64_t>(1)) {
    Fill(stream_, DType::kInt64, {}, reinterpret_cast<std::byte*>(on_device_), 1);
  }

  void operator()(const Piece& piece, Workspace /*workspace*/) {
    constexpr float kLargestFactor = 0x1p56F;  // the depth is at most 2^14
    if (piece.product == nullptr) return Check(piece.values, rows_ * piece.count, INFINITY);
    const ProductTask& task = *piece.product;
    if (piece.first == 0) Check(task.left, task.rows * task.depth, kLargestFactor);
    const bool has_gaps = task.right_depth_stride == 1 && task.right_column_stride != task.depth;
    if (stream_.on_gpu() || (task.has_plain_right() && !has_gaps)) {
      Check(task.right, task.columns * task.depth, kLargestFactor);
    } else {
      CheckColumns(task, kLargestFactor);
    }
    if (task.bias != nullptr) Check(task.bias, task.columns, INFINITY);
  }

  bool Passed() const {
    int64_t exceeds = 0;
    stream_.Download(&exceeds, on_device_, sizeof(exceeds));
    return exceeds == 0 && !on_host_;
  }

 private:
  void Check(const std::byte* values, int64_t count, float limit) {
    const FlagExcess body{reinterpret_cast<const float*>(values), limit, on_device_};
    if (stream_.on_gpu()) return ForEach(stream_, count, body);
    ParallelFor(count, 16 * kForEachGrain,
                [&](int64_t begin, int64_t end) { CheckOnHost(body, begin, end); });
  }

  void CheckColumns(const ProductTask& task, float limit) {
    ParallelFor(task.columns, kForEachGrain / task.depth + 1, [&](int64_t begin, int64_t end) {
      float values[kChainLength];
      for (int64_t column = begin; column < end; ++column) {
        for (int64_t k = 0; k < task.depth; k += kChainLength) {
          const ProductTask part = task.Depth(k, std::min(kChainLength, task.depth - k));
          ReadColumnOnCpu(part, column, values);
          CheckOnHost({values, limit, nullptr}, 0, part.depth);
        }
      }
    });
  }

  void CheckOnHost(const FlagExcess& body, int64_t begin, int64_t end) {
    uint32_t signs = 0;
    for (int64_t i = begin; i < end; ++i) signs |= body.Headroom(i);
    if (static_cast<int32_t>(signs) < 0) on_host_ = true;
  }

  int64_t rows_;
  Stream& stream_;
  int64_t* on_device_;
  std::atomic<bool> on_host_{false};
};

}  // namespace mxpool
