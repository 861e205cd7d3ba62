#include "ops/families/topk/sort.h"

#include <algorithm>

#include "ops/engine/plan/by_lines.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/slice.h"
#include "ops/families/topk/results_kernel.h"
#include "ops/families/topk/row_sorter.h"

namespace mxpool {
namespace {

// A slice that reaches further into the rows than this part of them is sorted.
constexpr int64_t kFewPlaces = 4;
// What top-k finds is stored, in at most this part of the room.
constexpr size_t kShareOfRoom = 4;

ExprPtr Flipped(const ExprPtr& input) {
  const int64_t length = input->shape().back();
  return Slice(input, WithLast(WholeRegion(input->shape()), {length - 1, -1, length}));
}

class SortExpr final : public ByLines<SortOp> {
 public:
  SortExpr(const NodeSpec& node, SortOp op)
      : ByLines(node, op, int64_t{1} << (node.shape.rank() - 1)),
        search_(Route::Direct(input(), length()), length(), {true}),
        sorter_(inputs()[0], length(), {true}, DTypeIf(false), DTypeIf(true)) {}

  ExprPtr Narrowed(const Region& ranges) const override {
    const Axis& places = ranges.back();
    if (bulk().abstract || SizeOf(ranges) == 0) return nullptr;
    const int64_t front = std::max(places.start, places[places.count - 1]) + 1;
    const int64_t back = length() - std::min(places.start, places[places.count - 1]);
    const int64_t k = std::min(front, back);
    const size_t found = SizeOf(ranges) / places.count * k * 2 * sizeof(int64_t);
    if (k > length() / kFewPlaces || found > Pool::Get(context()).room() / kShareOfRoom)
      return nullptr;
    const bool is_back = back < front;
    const ExprPtr rows = Slice(inputs()[0], WithLast(ranges, Axis::Whole(length())));
    const Best best = FirstSorted(is_back ? Flipped(rows) : rows, k, is_back);
    ExprPtr part = Cast(Stored(op().gives_indices ? best.indices : best.values), dtype());
    if (op().gives_indices && is_back != op().counts_from_end)
      part = Map(Function::kSubtract, last_index(), part);
    const Axis among =
        is_back ? Axis{length() - 1 - places.start, -places.step, places.count} : places;
    return Slice(part, WithLast(WholeRegion(part->shape()), among));
  }

 private:
  int64_t length() const { return shape().back(); }
  Number last_index() const { return Number::Of(static_cast<double>(length() - 1)); }

  std::optional<DType> DTypeIf(bool gives_indices) const {
    return op().gives_indices == gives_indices ? std::optional(dtype()) : std::nullopt;
  }

  Tiling GroupsOf(const Region& lines) const {
    return {Region(lines.begin(), lines.end() - 1),
            context().is_gpu() ? search_.most_rows() : sorter_.most_rows()};
  }

  Scratch NeedsOfLines(const Region& lines, Survey& survey) const override {
    const Region rows = GroupsOf(lines)[0].region;
    return context().is_gpu() ? search_.Needs(rows, survey) : sorter_.Needs(rows, survey);
  }

  void WriteLines(const Region& lines, std::byte* out, Workspace workspace) const override {
    const Tiling groups = GroupsOf(lines);
    const bool indexes = op().gives_indices;
    for (int64_t number = 0; number < groups.num_tiles(); ++number) {
      CheckInterrupt();
      const Tile group = groups[number];
      const int64_t count = group.size * length();
      Workspace room = workspace;
      std::byte* wanted = out + group.offset * length() * SizeOf(dtype());
      std::byte* values = indexes ? nullptr : wanted;
      std::byte* indices = indexes ? wanted : nullptr;
      if (context().is_gpu()) {
        ForEach(room.stream(), count,
                WriteBest{search_.Run(group.region, {}, room).entries,
                          length(),
                          length(),
                          {true},
                          Axis::Whole(group.size),
                          dtype(),
                          DType::kInt64,
                          values,
                          indices});
      } else {
        sorter_.Run(group.region, values, indices, 0, room);
      }
      if (indexes && op().counts_from_end) {
        RunMap(room.stream(),
               {Function::kSubtract, dtype(), nullptr, wanted, last_index(), wanted, count});
      }
    }
  }

  Search search_;  // for a GPU
  RowSorter sorter_;
};

}  // namespace

const Kind SortOp::kKind = Register<SortExpr>("sort", "sort");

// Flipping before and after a rising sort gives the falling one, with NaN first, and stable.
ExprPtr Sort(const ExprPtr& input, bool descending, bool gives_indices) {
  const DType dtype = gives_indices ? DType::kInt64 : input->dtype();
  if (input->shape().size() == 0) return Constant(input->context(), input->shape(), dtype);
  const ExprPtr values = Cast(input, ComputeType(input->dtype()));
  const ExprPtr sorted = MakeExpr<SortExpr>(
      {input->context(), input->shape(), dtype, {descending ? Flipped(values) : values}},
      {gives_indices, descending});
  return descending ? Flipped(sorted) : sorted;
}

Best FirstSorted(const ExprPtr& input, int64_t k, bool descending) {
  return descending ? Largest(input, k) : TopK(input, k, true, {}, DType::kInt64);
}

}  // namespace mxpool
