// Benchmarks are named cpu/... or gpu/..., for --benchmark_filter.
#pragma once

#include <benchmark/benchmark.h>

#include <cmath>
#include <random>
#include <vector>

#include "mxpool/context.h"

namespace mxpool {

void RegisterKernels(Context context);
void RegisterPool(Context context);
void RegisterHostAllocators();
void RegisterGpuAllocators();

// Keeps state.range(0) blocks live. An iteration frees a random one and allocates another, of a
// size that is log-uniform from 256 B to 256 KiB.
template <typename Allocate, typename Free>
void Churn(benchmark::State& state, const Allocate& allocate, const Free& free) {
  constexpr size_t kSteps = size_t{1} << 20;
  struct Step {
    uint32_t slot;
    uint32_t bytes;
  };
  std::vector<void*> live(state.range(0));
  std::mt19937_64 random(state.thread_index());
  std::uniform_real_distribution<double> exponent(8, 18);
  std::vector<Step> steps(kSteps);
  for (Step& step : steps) {
    step = {static_cast<uint32_t>(random() % live.size()),
            static_cast<uint32_t>(std::exp2(exponent(random)))};
  }
  size_t next = 0;
  const auto replace = [&] {
    const Step step = steps[next++ % kSteps];
    free(live[step.slot]);
    benchmark::DoNotOptimize(live[step.slot] = allocate(step.bytes));
  };
  for (void*& block : live) block = allocate(steps[next++].bytes);
  for (size_t warm_up = 0; warm_up < 5 * live.size(); ++warm_up) replace();
  for (auto _ : state) replace();
  for (void* block : live) free(block);
}

}  // namespace mxpool
