#include "ops/families/elementwise/arange_kernel.h"
#include "ops/families/elementwise/formula.cuh"
#include "ops/families/elementwise/strided_kernel.h"
#include "storage/device/cuda/launch.cuh"
#include "storage/device/cuda/warp.cuh"

namespace mxpool {
namespace {

// A warp takes neighbouring values, and each lane every 32nd of those.
template <typename Word>
struct WriteFormula {
  using Values = FormulaValues<Word>;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocksPerSm = 3;
  static constexpr int64_t kPerBlock = int64_t{kThreads} * Values::kItems;

  GpuFormula gpu;
  std::byte* out;
  int64_t count;

  void Run(Stream& stream) const {
    LaunchBlocks(stream, CeilDiv(count, kPerBlock), *this, gpu.shared_bytes);
  }

  __device__ __forceinline__ void operator()(int64_t block) const {
    const int64_t first =
        block * kPerBlock + WarpIndex() * kWarpLanes * Values::kItems + LaneIndex();
    if (first >= count) return;
    const int own = AtMost((count - first - 1) / kWarpLanes + 1, Values::kItems);
    Values::Of(gpu, first, kWarpLanes, own)
        .Store(gpu.formula.last().dtype, out, first, kWarpLanes, own);
  }
};

}  // namespace

void RunFormulaOnGpu(Stream& stream, const Formula& formula, std::byte* out, int64_t count) {
  if (formula.FitsFloats())
    return WriteFormula<uint32_t>{GpuFormula::Of(formula), out, count}.Run(stream);
  WriteFormula<uint64_t>{GpuFormula::Of(formula), out, count}.Run(stream);
}

template void ForEachOnGpu(Stream&, int64_t, const WriteArange&);
template void ForEachOnGpu(Stream&, int64_t, const WriteIndices&);
template void ForEachOnGpu(Stream&, int64_t, const ReadStrided&);

}  // namespace mxpool
