#include "ops/families/topk/product_search.h"
#include "ops/families/topk/row_heaps.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/topk/selector_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/reduce/exp_sum-inl.h"
#include "ops/families/topk/thresholds_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// Holds one softmax block of a few rows in the nearest cache. While the block is there, offers its
// scores to the heaps and sums their exponentials.
struct SummingSink {
  SummingSink(RowHeaps& heaps, const ProductPart& part, int64_t first_column,
              const ExpSumTask& sums)
      : thresholds(heaps, part, {first_column}), sums(sums) {}

  template <int kRows, int kVectors>
  HWY_INLINE void Take(const Floats (&scores)[kRows][kVectors], int64_t row, int64_t column,
                       int /*count*/) {
    StoreTile<float>(scores, block + column % kSoftmaxBlock, kSoftmaxBlock);
    any_clears |= !thresholds.AllFallShort(scores, row);
  }

  HWY_NOINLINE void EndRows(int64_t row, int rows, int64_t column, int count) {
    for (int r = 0; any_clears && r < rows; ++r) thresholds.Offer(row + r, column, Row(r), count);
    any_clears = false;
    for (int r = 0; sums.temperature.scalar != 1 && r < rows; ++r)
      MapVectors(Row(r), Row(r), count, Temper{sums.temperature});
    if (HWY_LIKELY(count == kSoftmaxBlock)) {
      Sum(row, rows, column, kSoftmaxBlock);  // a constant count lets the loops unroll fully
    } else {
      Sum(row, rows, column, count);
    }
  }

  // Finds every row's maximum first, so that their latencies overlap.
  HWY_INLINE void Sum(int64_t row, int rows, int64_t column, int count) {
    float largest[ProductPart::kTileRows];
    for (int r = 0; r < rows; ++r) largest[r] = Largest(Row(r), count);
    for (int r = 0; r < rows; ++r) {
      sums.partials[(row + r) * sums.partials_stride + column / kSoftmaxBlock] =
          SumExps(Row(r), count, largest[r]);
    }
  }

  float* Row(int64_t r) { return block + r * kSoftmaxBlock; }

  Thresholds thresholds;
  ExpSumTask sums;
  bool any_clears = false;
  alignas(64) float block[ProductPart::kTileRows * kSoftmaxBlock];
};

// Not inlined, so that a deep product does not also carry this function's strip on its stack.
HWY_NOINLINE void SumShallowPart(const ProductTask& task, const ProductPart& part,
                                 SummingSink& sink) {
  MultiplyPart<float, kSoftmaxBlock>(task, part, sink);
}

}  // namespace

void ScanRow(RowHeaps& heaps, int64_t row, int64_t column, const float* scores, int64_t count) {
  Scan(heaps, row, {}, column, scores, count, static_cast<float>(heaps.threshold(row)));
}

void ScanDoubles(RowHeaps& heaps, int64_t row, int64_t column, const double* scores,
                 int64_t count) {
  Scan(heaps, row, {}, column, scores, count, heaps.threshold(row));
}

void SelectAndSumPart(RowHeaps& heaps, const ProductTask& task, const ProductPart& part,
                      int64_t first_column, const ExpSumTask& sums) {
  SummingSink sink(heaps, part, first_column, sums);
  if (task.depth > kChainLength) return MultiplyDeepPart<kSoftmaxBlock>(task, part, sink);
  SumShallowPart(task, part, sink);
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(ScanRow);
HWY_EXPORT(ScanDoubles);
HWY_EXPORT(SelectAndSumPart);

namespace {

class CpuSelector final : public Selector {
 public:
  CpuSelector(const SelectGoal& goal, Workspace& workspace)
      : rows_(goal.rows), heaps_(goal, workspace), search_(goal, heaps_, workspace) {}

  void Offer(const ScoreBlock& block) override {
    ParallelFor(rows_ * block.columns, kForEachGrain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / block.columns; begin < end; ++row) {
        const int64_t first = begin - row * block.columns;
        const int64_t count = std::min(end - begin, block.columns - first);
        VisitComputeType(block.dtype, [&](auto zero) {
          using T = decltype(zero);
          const T* scores =
              reinterpret_cast<const T*>(block.values) + row * block.row_stride + first;
          if constexpr (std::is_same_v<T, float>) {
            HWY_DYNAMIC_DISPATCH(ScanRow)(heaps_, row, block.first_column + first, scores, count);
          } else if constexpr (std::is_same_v<T, double>) {
            HWY_DYNAMIC_DISPATCH(ScanDoubles)(heaps_, row, block.first_column + first, scores,
                                              count);
          } else {
            heaps_.OfferAll(row, block.first_column + first, scores, count);
          }
        });
        begin += count;
      }
    });
  }

  void Offer(const ProductTask& task, int64_t first_column, const ExpSumTask* sums) override {
    if (sums == nullptr) return search_.Offer(task, {first_column});
    ForEachPart(task, kSoftmaxBlock, [&](const ProductPart& part) {
      HWY_DYNAMIC_DISPATCH(SelectAndSumPart)(heaps_, task, part, first_column, *sums);
    });
  }

  Entry* Finish() override { return heaps_.Sort(rows_); }

 private:
  int64_t rows_;
  RowHeaps heaps_;
  ProductSearch search_;
};

}  // namespace

Scratch CpuSelectorNeeds(const SelectGoal& goal) {
  return RowHeaps::Needs(goal) + ProductSearch::Needs(goal);
}

std::unique_ptr<Selector> MakeCpuSelector(const SelectGoal& goal, Workspace& workspace) {
  return std::make_unique<CpuSelector>(goal, workspace);
}

}  // namespace mxpool
#endif
