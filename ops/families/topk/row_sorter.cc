#include "ops/families/topk/row_sorter.h"

#include <algorithm>

#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/formula_cpu.h"
#include "ops/families/topk/sort_kernel.h"

namespace mxpool {
namespace {

// A row of up to this length takes little scratch.
constexpr int64_t kShortSortedRow = 4096;
// A heap spends as long on each of the best as it takes to partition this many scores.
constexpr int64_t kScoresPerBest = 1024;
constexpr int64_t kMostSortedAtOnce = 1 << 22;

// Narrow keys sort twice as fast.
ExprPtr InNarrowKeys(const ExprPtr& scores) {
  const bool was_narrow =
      scores->Is<CastOp>() && scores->dtype() == DType::kInt64 && !IsFloat(scores->input().dtype());
  return was_narrow ? Cast(scores->inputs()[0], DType::kInt32) : scores;
}

// A result that the kernel writes in one dtype, and that may be wanted in another.
struct SortedResult {
  bool is_cast() const { return wanted && *wanted != written; }
  Scratch Needs() const { return Scratch::Local(is_cast() ? count * SizeOf(written) : 0); }

  std::byte* Start(std::byte* array, int64_t offset, Workspace& workspace) {
    if (!wanted) return nullptr;
    out = array + offset * SizeOf(*wanted);
    return in = is_cast() ? workspace.Take(count * SizeOf(written)) : out;
  }

  void Finish() const {
    if (wanted && in != out) CastKernel(written, *wanted)(in, nullptr, out, count);
  }

  DType written;
  std::optional<DType> wanted;
  int64_t count;
  std::byte* in = nullptr;
  std::byte* out = nullptr;
};

}  // namespace

bool RowSorter::Beats(const Route& route, int64_t k) {
  const int64_t length = route.head.window.count;
  if (route.head.source->context().is_gpu() || !route.head.steps.empty()) return false;
  return k >= length / 2 ||
         (!route.fuses && length <= kShortSortedRow && length <= k * kScoresPerBest);
}

RowSorter::RowSorter(const ExprPtr& scores, int64_t k, Order order,
                     std::optional<DType> value_dtype, std::optional<DType> index_dtype)
    : scores_(InNarrowKeys(scores)),
      k_(k),
      order_(order),
      value_dtype_(value_dtype),
      index_dtype_(index_dtype) {}

int64_t RowSorter::most_rows() const { return CeilDiv(kMostSortedAtOnce, length()); }

Region RowSorter::LinesOf(Region rows) const {
  rows.push_back(Axis::Whole(length()));
  return rows;
}

size_t RowSorter::WorkingBytes(const Region& rows) const {
  if (k_ == length()) return 0;
  return SizeOf(rows) * length() * SizeOf(index_dtype_ ? DType::kInt64 : scores_->dtype());
}

Scratch RowSorter::Needs(const Region& rows, Survey& survey) const {
  const int64_t count = SizeOf(rows) * k_;
  return survey.ToRead(*scores_, LinesOf(rows)) + Scratch::Local(WorkingBytes(rows)) +
         SortedResult{scores_->dtype(), value_dtype_, count}.Needs() +
         SortedResult{DType::kInt64, index_dtype_, count}.Needs();
}

void RowSorter::Run(const Region& rows, std::byte* values, std::byte* indices, int64_t first,
                    Workspace workspace) const {
  SortedResult of_values{scores_->dtype(), value_dtype_, SizeOf(rows) * k_};
  SortedResult of_indices{DType::kInt64, index_dtype_, SizeOf(rows) * k_};
  SortTask task{nullptr,
                scores_->dtype(),
                SizeOf(rows),
                length(),
                k_,
                order_,
                of_values.Start(values, first * k_, workspace),
                reinterpret_cast<int64_t*>(of_indices.Start(indices, first * k_, workspace)),
                workspace.Take(WorkingBytes(rows))};
  task.scores = Read(*scores_, LinesOf(rows), workspace);
  SortOnCpu(task);
  of_values.Finish();
  of_indices.Finish();
}

}  // namespace mxpool
