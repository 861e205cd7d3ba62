#include "ops/core/copy_plan.h"
#include "ops/reduce/reduce_kernel.h"
#include "ops/reduce/softmax_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {
namespace {

struct SumBlock {
  ExpSumTask task;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto [row, block] = Divide(i, CeilDiv(task.columns, kSoftmaxBlock));
    const float* values = task.values + row * task.row_stride + block * kSoftmaxBlock;
    const int64_t left = task.columns - block * kSoftmaxBlock;
    const int count = static_cast<int>(left < kSoftmaxBlock ? left : kSoftmaxBlock);
    float largest = -INFINITY;
    for (int at = 0; at < count; ++at) largest = std::fmax(largest, values[at]);
    // Eight at a time into a double, which keeps both the error and the slow additions few.
    double sum = 0;
    for (int first = 0; first < count; first += 8) {
      float part = 0;
      for (int at = first; at < first + 8 && at < count; ++at)
        part += std::exp(values[at] - ShiftFor(largest));
      sum += part;
    }
    task.partials[row * task.partials_stride + block] = {largest, static_cast<float>(sum)};
  }
};

struct NormaliseElement {
  NormaliseTask task;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const ExpSum row = task.sums[Divide(i, task.columns).quotient];
    const float shifted = task.values[i] - row.largest;
    task.values[i] = task.logarithm ? shifted - std::log(row.sum) : std::exp(shifted) / row.sum;
  }
};

}  // namespace

void ReduceOnGpu(Stream& stream, const ReduceTask& task) {
  VisitReduction<1>(task, [&](const auto& reduce, const auto& fold) {
    ForEachOnGpu(stream, reduce.count(), reduce);
    ForEachOnGpu(stream, task.outer * task.inner, fold);
  });
}

void SumExpsOnGpu(Stream& stream, const ExpSumTask& task) {
  ForEachOnGpu(stream, task.rows * CeilDiv(task.columns, kSoftmaxBlock), SumBlock{task});
}

void NormaliseOnGpu(Stream& stream, const NormaliseTask& task) {
  ForEachOnGpu(stream, task.rows * task.columns, NormaliseElement{task});
}

template void ForEachOnGpu(Stream&, int64_t, const FoldExpSums&);

}  // namespace mxpool
