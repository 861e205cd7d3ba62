#include "ops/families/elementwise/formula.h"

#include "ops/families/elementwise/cast_kernel.h"
#include "ops/families/elementwise/map_kernel.h"

namespace mxpool {
namespace {

// Loads packed values into the register that has the number of the step.
uint8_t AddPackedLoad(Formula& formula, const std::byte* values, DType dtype) {
  if (values == nullptr) return Formula::kScalar;
  const auto number = static_cast<uint8_t>(formula.num_steps++);
  formula.leaves[number] = {values, 1, 0, 0};
  formula.steps[number] = {Formula::Action::kLoad, number, 0, number, dtype, dtype, {}, {}};
  return number;
}

}  // namespace

void RunFormula(Stream& stream, const Formula& formula, std::byte* out, int64_t count) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return RunFormulaOnGpu(stream, formula, out, count);
  }
  RunFormulaOnCpu(formula, out, count);
}

void RunMap(Stream& stream, const MapTask& task) {
  Formula formula{};
  const uint8_t a = AddPackedLoad(formula, task.a, task.dtype);
  const uint8_t b = AddPackedLoad(formula, task.b, task.dtype);
  formula.steps[formula.num_steps++] = {
      Formula::Action::kMap, a, b, 0, task.dtype, task.dtype, task.function, task.scalar};
  RunFormula(stream, formula, task.out, task.count);
}

void RunCast(Stream& stream, const CastTask& task) {
  Formula formula{};
  const uint8_t a = AddPackedLoad(formula, task.in, task.from);
  formula.steps[formula.num_steps++] = {
      Formula::Action::kCast, a, 0, 1, task.to, task.from, {}, {}};
  RunFormula(stream, formula, task.out, task.count);
}

}  // namespace mxpool
