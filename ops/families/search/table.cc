#include "ops/families/search/table.h"

#include <algorithm>
#include <utility>

#include "ops/engine/read/consumers.h"

namespace mxpool {

const float* ItemSegment::bias_values() const {
  return bias != nullptr ? reinterpret_cast<const float*>(bias->AllInPlace()) : nullptr;
}

ProductTask ItemSegment::AsTask(const FloatLines& lines) const {
  ProductTask task{};
  task.dtype = DType::kFloat32;
  task.batch = 1;
  task.columns = count();
  task.left_row_stride = task.depth = rows->shape()[1];
  task.right = lines.values;
  task.right_format = lines.format;
  task.right_column_stride = lines.stride;
  task.right_depth_stride = 1;
  task.bias = reinterpret_cast<const std::byte*>(bias_values());
  return task;
}

void ItemSegment::CheckRows(const Axis& places) const {
  if (!rounded || !rounded->is_checked_late()) return;
  const ProductTask task = AsTask(*LinesOf(*rows));
  for (int64_t i = 0; i < places.count; ++i) rounded->CheckColumns(task, places[i], 1);
}

void ItemSegment::Invert() {
  if (!IsSparse(*rows)) return;
  if (bias != nullptr && bias_values() == nullptr) bias = Stored(Materialize(bias, Context::Cpu()));
  const CsrArray& items = AsCsr(*rows).parts();
  postings.emplace(items, Transposed(items), bias_values());
}

ItemIds Table::Part::IdsAt(int64_t version) const {
  return {segment->first_id, segment->ids ? segment->ids->begin() : nullptr,
          marks ? marks->data_as<std::atomic<int64_t>>() : nullptr, version};
}

std::optional<int64_t> Table::Part::Find(int64_t id, int64_t version) const {
  const ItemIds ids = IdsAt(version);
  const int64_t count = segment->count();
  if (id < ids.Of(0) || id > ids.Of(count - 1)) return std::nullopt;
  const int64_t row =
      ids.rising != nullptr ? LowerBound(ids.rising, int64_t{0}, count, id) : id - ids.first;
  return ids.Of(row) == id && ids.Counts(row) ? std::optional(row) : std::nullopt;
}

Table Table::Of(const ExprPtr& rows, const ExprPtr& bias, Metric metric) {
  Table table{metric, rows->shape()[1], IsSparse(*rows), rows->shape()[0]};
  ItemSegment all{rows, bias};
  all.Invert();
  table.Append(std::move(all));
  return table;
}

void Table::Append(ItemSegment segment) {
  const int64_t count = segment.count();
  if (count > 0) parts.push_back({std::make_shared<const ItemSegment>(std::move(segment)), count});
}

int64_t Table::size() const {
  int64_t sum = 0;
  for (const Part& part : parts) sum += part.live;
  return sum;
}

Table Table::Only(const IndexList& ids, bool renumbers) const {
  constexpr const char* kOrigin = "include";
  Table some{metric, depth, is_sparse, renumbers ? ids.size() : next_id, is_wide};
  for (const Part& part : parts) {
    const ItemSegment& segment = *part.segment;
    const ItemIds own = part.IdsAt(version);
    const int64_t* begin = std::lower_bound(ids.begin(), ids.end(), own.Of(0));
    const int64_t* end = std::upper_bound(ids.begin(), ids.end(), own.Of(segment.count() - 1));
    const IndexList places(std::min(end - begin, part.live), kOrigin);
    const IndexList names(places.size(), kOrigin);
    int64_t count = 0;
    for (const int64_t* id = begin; id != end; ++id) {
      const std::optional<int64_t> row = part.Find(*id, version);
      if (!row) continue;
      places[count] = *row;
      names[count++] = renumbers ? id - ids.begin() : *id;
    }
    if (count == 0) continue;
    segment.CheckRows(Axis::Listed(places.begin(), count));
    ItemSegment chosen{RowsOf(segment.rows, places.First(count)),
                       RowsOf(segment.bias, places.First(count)), 0, names.First(count)};
    chosen.Invert();
    some.Append(std::move(chosen));
  }
  return some;
}

void Table::CheckFiles() const {
  for (const Part& part : parts) {
    part.segment->rows->CheckFiles();
    if (part.segment->bias != nullptr) part.segment->bias->CheckFiles();
  }
}

}  // namespace mxpool
