#include <algorithm>

#include "ops/families/linear/csr_product_kernel.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/linear/csr_product_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The CPU's version of AddInChains. It uses the same multiply-add as this target's dense product.
template <typename T>
HWY_NOINLINE void AddRows(const AddInChains<T> task, int64_t begin, int64_t end) {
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

// Sums kVectors vectors of a row's columns at a time, in registers. Vectors that would reach past
// the last column overlap the one before.
template <int kVectors, typename Tag, typename T>
HWY_NOINLINE void MultiplyRows(Tag d, const CsrProductTask<T> task, const CsrChains<T> chains,
                               int64_t begin, int64_t end) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr int64_t kAhead = 32 / kVectors;  // entries whose rows are on their way
  constexpr int64_t kEntriesAhead = 256;
  const int64_t last_entry = task.indptr[task.rows[end - 1] + 1] - 1;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t first = task.indptr[task.rows[i]];
    const int64_t last = task.indptr[task.rows[i] + 1];
    for (int64_t column = 0; column < task.columns; column += kVectors * kLanes) {
      int64_t places[kVectors];
      hn::Vec<Tag> sums[kVectors];
      hn::Vec<Tag> totals[kVectors];
      for (int v = 0; v < kVectors; ++v) {
        places[v] = std::min(column + v * kLanes, task.columns - kLanes);
        sums[v] = totals[v] = hn::Zero(d);
      }
      for (int64_t at = first; at < last; ++at) {
        const int64_t coming = task.indices[std::clamp(last_entry, at, at + kAhead)];
        for (const int64_t place : places)
          hwy::Prefetch(task.right + coming * task.right_row_stride + place);
        if (at % 8 == 0) {  // the hardware's prefetcher falls behind among so many misses
          const int64_t later = std::min(at + kEntriesAhead, last_entry);
          hwy::Prefetch(task.indices + later);
          hwy::Prefetch(task.values + later);
        }
        const auto factor = hn::Set(d, task.values[at]);
        const T* right = task.right + task.indices[at] * task.right_row_stride;
        if (chains.bias == nullptr) {
          for (int v = 0; v < kVectors; ++v)
            sums[v] = hn::Add(sums[v], hn::Mul(factor, hn::LoadU(d, right + places[v])));
          continue;
        }
        for (int v = 0; v < kVectors; ++v)
          sums[v] = hn::MulAdd(factor, hn::LoadU(d, right + places[v]), sums[v]);
        if (!EndsItsChain(task.indices + at, at + 1 == last, chains.last)) continue;
        for (int v = 0; v < kVectors; ++v) {
          totals[v] = hn::Add(totals[v], sums[v]);
          sums[v] = hn::Zero(d);
        }
      }
      for (int v = 0; v < kVectors; ++v) {
        if (chains.bias != nullptr)
          sums[v] = hn::Add(totals[v], hn::Add(sums[v], hn::LoadU(d, chains.bias + places[v])));
        hn::StoreU(sums[v], d, task.out + i * task.columns + places[v]);
      }
    }
  }
}

template <typename Tag, typename T>
void MultiplyRowsIn(Tag d, const CsrProductTask<T>& task, CsrChains<T> chains, int64_t begin,
                    int64_t end) {
  if (task.columns > 2 * static_cast<int64_t>(hn::Lanes(d)))
    return MultiplyRows<4>(d, task, chains, begin, end);
  MultiplyRows<2>(d, task, chains, begin, end);
}

template <typename T>
void MultiplyAll(const CsrProductTask<T>& task, CsrChains<T> chains, int64_t row_length) {
  const hn::ScalableTag<T> d;
  const int64_t steps = (row_length + 1) * (CeilDiv<int64_t>(task.columns, 8) + 2);
  ParallelFor(task.rows.count, kForEachGrain / steps + 1, [&](int64_t begin, int64_t end) {
    if (task.columns >= static_cast<int64_t>(hn::Lanes(d)))
      return MultiplyRowsIn(d, task, chains, begin, end);
    if (task.columns >= 4) return MultiplyRowsIn(hn::CappedTag<T, 4>(), task, chains, begin, end);
    MultiplyRows<1>(hn::CappedTag<T, 1>(), task, chains, begin, end);
  });
}

}  // namespace

void MultiplyFloats(const CsrProductTask<float>& task, CsrChains<float> chains,
                    int64_t row_length) {
  MultiplyAll(task, chains, row_length);
}
void MultiplyDoubles(const CsrProductTask<double>& task, CsrChains<double> chains,
                     int64_t row_length) {
  MultiplyAll(task, chains, row_length);
}
void AddFloats(const AddInChains<float>& task, int64_t rows) { AddAll(task, rows); }
void AddDoubles(const AddInChains<double>& task, int64_t rows) { AddAll(task, rows); }

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(AddFloats);
HWY_EXPORT(AddDoubles);
HWY_EXPORT(MultiplyFloats);
HWY_EXPORT(MultiplyDoubles);

void MultiplyCsrOnCpu(const CsrProductTask<float>& task, CsrChains<float> chains,
                      int64_t row_length) {
  HWY_DYNAMIC_DISPATCH(MultiplyFloats)(task, chains, row_length);
}
void MultiplyCsrOnCpu(const CsrProductTask<double>& task, CsrChains<double> chains,
                      int64_t row_length) {
  HWY_DYNAMIC_DISPATCH(MultiplyDoubles)(task, chains, row_length);
}

void AddInChainsOnCpu(const AddInChains<float>& task, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(AddFloats)(task, rows);
}
void AddInChainsOnCpu(const AddInChains<double>& task, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(AddDoubles)(task, rows);
}

}  // namespace mxpool
#endif
