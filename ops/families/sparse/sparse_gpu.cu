#include <dmlc/logging.h>
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_select.cuh>

#include "ops/families/sparse/csr_kernel.h"
#include "ops/families/sparse/nonzero_rows_kernel.h"
#include "ops/families/sparse/row_index_kernel.h"
#include "storage/device/cuda/cub_call.cuh"

namespace mxpool {
namespace {

// One thread for each element, so that long and short rows are read equally well.
struct FlagRow {
  RowBlock block;
  uint8_t* flags;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const bool nonzero = VisitDType(block.dtype, [&](auto zero) {
      return Widen(reinterpret_cast<const decltype(zero)*>(block.values)[i]) != 0;
    });
    if (nonzero) RaiseFlag(flags + Divide(i, block.columns).quotient);
  }
};

auto SelectFlagged(Stream& stream, const uint8_t* flags, int64_t rows, int64_t* selected) {
  return CubCall(stream, "cub::DeviceSelect",
                 [=](void* scratch, size_t& bytes, int64_t* count, cudaStream_t native) {
                   return cub::DeviceSelect::Flagged(scratch, bytes,
                                                     thrust::counting_iterator<int64_t>(0), flags,
                                                     selected, count, rows, native);
                 });
}

const bool kSelectLoadsEarly = RegisterKernelLoader([](Stream& stream, void* scratch) {
  constexpr size_t kRest = kLoaderScratchBytes / 2;
  auto* flag = static_cast<uint8_t*>(scratch) + kRest;
  ZeroOnGpu(stream, flag, 1);
  auto select = SelectFlagged(stream, flag, 1, reinterpret_cast<int64_t*>(flag) + 1);
  CHECK_LE(select.scratch_bytes(), kRest);
  select.Run(scratch);
});

}  // namespace

size_t SelectRowsScratchOnGpu(Stream& stream, int64_t rows) {
  return SelectFlagged(stream, nullptr, rows, nullptr).scratch_bytes();
}

int64_t SelectRowsOnGpu(Stream& stream, const RowBlock& block, uint8_t* flags, int64_t* selected,
                        std::byte* scratch) {
  ZeroOnGpu(stream, flags, block.rows);
  ForEachOnGpu(stream, block.rows * block.columns, FlagRow{block, flags});
  return SelectFlagged(stream, flags, block.rows, selected).Run(scratch);
}

template void ForEachOnGpu(Stream&, int64_t, const InitRowIndex&);
template void ForEachOnGpu(Stream&, int64_t, const HashRow&);
template void ForEachOnGpu(Stream&, int64_t, const FindSlots&);
template void ForEachOnGpu(Stream&, int64_t, const NumberFound&);
template void ForEachOnGpu(Stream&, int64_t, const DensifyCsr&);

}  // namespace mxpool
