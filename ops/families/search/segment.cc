#include "ops/families/search/segment.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace mxpool {

ProductTask IndexItems::AsTask() const {
  const FloatLines lines = rows->AsLines().value();
  ProductTask task{};
  task.dtype = DType::kFloat32;
  task.batch = 1;
  task.columns = count();
  task.left_row_stride = task.depth = depth();
  task.right = lines.values;
  task.right_format = lines.format;
  task.right_column_stride = lines.stride;
  task.right_depth_stride = 1;
  task.right_scales = scales ? scales->data_as<double>() : nullptr;
  task.bias = bias ? bias->data() : nullptr;
  return task;
}

IndexSegment::IndexSegment(IndexItems items)
    : items_(std::move(items)),
      table_(items_.AsTask()),
      marks_(Context::Cpu(), {items_.count()}, DType::kInt64, kIndexOrigin) {
  for (int64_t row = 0; row < items_.count(); ++row)
    new (replaced_at() + row) std::atomic<int64_t>(INT64_MAX);
  items_.rows->CheckFiles();
  rounded_ = RoundedTable::Of(table_);
}

ItemIds IndexSegment::IdsAt(int64_t version) const {
  return {0, items_.ids ? items_.ids->data_as<int64_t>() : nullptr, replaced_at(), version};
}

std::optional<int64_t> IndexSegment::Find(int64_t id, int64_t version) const {
  const ItemIds ids = IdsAt(version);
  const int64_t count = items_.count();
  const int64_t row = ids.rising != nullptr
                          ? std::lower_bound(ids.rising, ids.rising + count, id) - ids.rising
                          : id;
  if (row < 0 || row >= count || ids.Of(row) != id || !ids.Counts(row)) return std::nullopt;
  return row;
}

void IndexSegment::Search(const float* queries, int64_t rows, int64_t version, const Axis& allowed,
                          ProductSearch& search) const {
  ProductTask task = table_;
  task.left = reinterpret_cast<const std::byte*>(queries);
  task.rows = rows;
  const ItemIds ids = IdsAt(version);
  if (allowed.list == nullptr) return search.Offer(task, ids, rounded_ ? &*rounded_ : nullptr);

  const int64_t* const last = allowed.list + allowed.count;
  const int64_t* const begin = std::lower_bound(allowed.list, last, ids.Of(0));
  const int64_t* const end = std::upper_bound(begin, last, ids.Of(items_.count() - 1));
  if (ids.rising == nullptr) return search.Offer(task.Listed(begin, end - begin), ids);
  std::vector<int64_t> places;  // small, since a written segment has few rows
  for (const int64_t* id = begin; id != end; ++id) {
    if (const std::optional<int64_t> row = Find(*id, version)) places.push_back(*row);
  }
  search.Offer(task.Listed(places.data(), static_cast<int64_t>(places.size())), ids);
}

}  // namespace mxpool
