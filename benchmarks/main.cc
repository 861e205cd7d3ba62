#include "benchmarks/suites.h"
#include "storage/device/device.h"

int main(int argc, char** argv) {
  using namespace mxpool;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  RegisterKernels(Context::Cpu());
  RegisterPool(Context::Cpu());
  RegisterHostAllocators();
  if constexpr (kWithCuda) {
    if (NumGpus() > 0) {
      RegisterKernels(Context::Gpu());
      RegisterPool(Context::Gpu());
      RegisterGpuAllocators();
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}
