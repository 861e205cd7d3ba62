#include "ops/families/topk/rounded_table.h"

#include <array>
#include <numeric>

#include "ops/engine/plan/interrupt.h"
#include "ops/families/topk/product_search.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// A ParallelFor that runs in rounds, and checks for Ctrl-C between them.
template <typename Body>
void InRounds(int64_t count, int64_t steps, const Body& body) {
  const int64_t round = (int64_t{1} << 26) / steps;
  for (int64_t first = 0; first < count; first += round) {
    CheckInterrupt();
    ParallelFor(std::min(round, count - first), 4 * kForEachGrain / steps + 1,
                [&](int64_t begin, int64_t end) { body(first + begin, first + end); });
  }
}

}  // namespace

void SortByLength(const float* lengths, int64_t count, int64_t* order) {
  constexpr int kShift = 19;
  const auto bin = [&](int64_t i) { return (INT32_MAX - BitCast<uint32_t>(lengths[i])) >> kShift; };
  std::array<int64_t, (1 << (31 - kShift)) + 1> starts{};
  for (int64_t i = 0; i < count; ++i) ++starts[bin(i) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t i = 0; i < count; ++i) order[starts[bin(i)]++] = i;
}

bool RoundedTable::Pays(int64_t columns, int64_t depth) {
  return ByteLayoutOfCpu().panel_width > 0 && ProductSearch::Screens(columns, depth);
}

std::array<ArrayLabel, 4> RoundedTable::LabelsOf(int64_t columns, int64_t depth,
                                                 const ByteLayout& layout) {
  const auto panels = CeilDiv<int64_t>(columns, layout.panel_width);
  return {{{{4 * ByteLayout::Quads(depth) + 1}, DType::kFloat32, kIndexOrigin, false},
           {{columns}, DType::kInt64, kIndexOrigin, false},
           {{panels, layout.PanelWords(depth)}, DType::kInt32, kIndexOrigin, false},
           {{2 * panels, 2}, DType::kFloat32, kIndexOrigin, false}}};
}

RoundedTable::RoundedTable(Parts parts, Metric metric, const ByteLayout& layout)
    : parts_(std::move(parts)),
      rounding_{metric, layout, parts_.centre.data_as<float>(),
                parts_.centre.data_as<float>()[parts_.centre.shape()[0] - 1]} {}

void RoundedTable::CheckColumns(const ProductTask& task, int64_t first, int64_t count) const {
  for (int64_t column = first; file_ != nullptr && column < first + count; ++column)
    file_->Check(task.ColumnAt(column), task.depth * task.right_size());
}

RoundedTable::RoundedTable(const ProductTask& task, Metric metric) {
  const Context host = Context::Cpu();
  const ByteLayout layout = ByteLayoutOfCpu();
  const auto [centre, places, panel_words, extents] = LabelsOf(task.columns, task.depth, layout);
  parts_ = {{host, centre}, {host, places}, {host, panel_words}, {host, extents}};
  rounding_ = Rounding::Choose(task, metric, layout, 0, parts_.centre.data_as<float>());
  parts_.centre.data_as<float>()[centre.shape[0] - 1] = rounding_.length;

  const DenseArray lengths(host, {task.columns}, DType::kFloat32, kIndexOrigin);
  if (metric == Metric::kDot) {
    InRounds(task.columns, task.depth, [&](int64_t begin, int64_t end) {
      MeasureColumnsOnCpu(task, begin, end, lengths.data_as<float>() + begin);
    });
  } else {  // lengths say nothing of a distance
    std::fill_n(lengths.data_as<float>(), task.columns,
                metric == Metric::kL2 ? INFINITY : 1 + kMargin);
  }
  SortByLength(lengths.data_as<float>(), task.columns, parts_.order.data_as<int64_t>());
  const ProductTask sorted = task.Listed(order(), task.columns);
  InRounds(panels(), task.depth * layout.panel_width, [&](int64_t begin, int64_t end) {
    RoundPanelsOnCpu(sorted, lengths.data_as<float>(), begin, end, *this);
  });
  Extent later;
  for (int64_t panel = panels() - 1; panel >= 0; --panel) {
    later.Cover(extent(panel));
    extent_from(panel) = later;
  }
}

}  // namespace mxpool
