#include <algorithm>

#include "ops/families/linear/csr_product_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/linear/csr_product_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// The CPU's version of AddInChains. It uses the same multiply-add as this target's dense product.
template <typename T>
HWY_NOINLINE void AddRows(const AddInChains<T> task, int64_t begin, int64_t end) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<T> d;
  const hn::CappedTag<T, 1> one;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t row = begin; row < end; ++row) {
    T* chain = task.chains + row * task.columns;
    T* total = task.totals + row * task.columns;
    for (int64_t at = task.block.Begin(row), last = task.block.End(row); at < last; ++at) {
      const T factor = task.values[at + task.block.ToArray(row)];
      const T* right = task.picked + at * task.columns;
      int64_t j = 0;
      for (; j + lanes <= task.columns; j += lanes) {
        hn::StoreU(hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, right + j), hn::LoadU(d, chain + j)),
                   d, chain + j);
      }
      for (; j < task.columns; ++j) {
        chain[j] = hn::GetLane(
            hn::MulAdd(hn::Set(one, factor), hn::Set(one, right[j]), hn::Set(one, chain[j])));
      }
      if (!task.EndsChain(row, at)) continue;
      for (j = 0; j < task.columns; ++j) total[j] += chain[j];
      std::fill_n(chain, task.columns, T{0});
    }
  }
}

template <typename T>
void AddAll(const AddInChains<T>& task, int64_t rows) {
  const int64_t steps = CeilDiv(task.block.count, rows) * CeilDiv<int64_t>(task.columns, 4);
  ParallelFor(rows, kForEachGrain / steps + 1,
              [&](int64_t begin, int64_t end) { AddRows(task, begin, end); });
}

}  // namespace

void AddFloats(const AddInChains<float>& task, int64_t rows) { AddAll(task, rows); }
void AddDoubles(const AddInChains<double>& task, int64_t rows) { AddAll(task, rows); }

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(AddFloats);
HWY_EXPORT(AddDoubles);

void AddInChainsOnCpu(const AddInChains<float>& task, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(AddFloats)(task, rows);
}
void AddInChainsOnCpu(const AddInChains<double>& task, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(AddDoubles)(task, rows);
}

}  // namespace mxpool
#endif
