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

std::optional<RoundedTable> RoundedTable::Of(const ProductTask& task) {
  const ByteLayout layout = ByteLayoutOfCpu();
  if (layout.panel_width == 0 || !ProductSearch::Screens(task.columns, task.depth))
    return std::nullopt;
  return RoundedTable(task, layout);
}

RoundedTable::RoundedTable(const ProductTask& task, const ByteLayout& layout)
    : centre_(Context::Cpu(), {4 * ByteLayout::Quads(task.depth)}, DType::kFloat32, kIndexOrigin),
      order_(Context::Cpu(), {task.columns}, DType::kInt64, kIndexOrigin),
      words_(Context::Cpu(),
             {CeilDiv<int64_t>(task.columns, layout.panel_width), layout.PanelWords(task.depth)},
             DType::kInt32, kIndexOrigin),
      extents_(Context::Cpu(), {2 * panels(), 2}, DType::kFloat32, kIndexOrigin),
      rounding_(Rounding::Choose(task, layout, centre_.data_as<float>())) {
  const DenseArray lengths(Context::Cpu(), {task.columns}, DType::kFloat32, kIndexOrigin);
  InRounds(task.columns, task.depth, [&](int64_t begin, int64_t end) {
    MeasureColumnsOnCpu(task, begin, end, lengths.data_as<float>() + begin);
  });
  SortByLength(lengths.data_as<float>(), task.columns, order_.data_as<int64_t>());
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
