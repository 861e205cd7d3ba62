#include "ops/families/optimizer/step_kernel.h"
#include "storage/device/cuda/launch.cuh"

namespace mxpool {

void StepOnGpu(Stream& stream, const StepTask& task) {
  VisitStep(task, [&](const auto& step, const auto& squares) {
    if (task.method == Method::kGroupAdaGrad) ForEachOnGpu(stream, task.rows, squares);
    ForEachOnGpu(stream, task.rows * task.width, step);
  });
}

}  // namespace mxpool
