#include "ops/families/search/item_index.h"

#include <algorithm>
#include <utility>

#include "ops/engine/plan/planner.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/topk/exclusions.h"
#include "ops/families/topk/results_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

DenseArray OnHost(const Shape& shape, DType dtype) {
  return {Context::Cpu(), shape, dtype, kIndexOrigin};
}

}  // namespace

ItemIndex::ItemIndex(IndexItems items) : size_(items.count()), depth_(items.depth()) {
  if (size_ > 0) parts_.push_back({std::make_shared<IndexSegment>(std::move(items)), size_});
}

std::pair<size_t, int64_t> ItemIndex::Locate(int64_t id) const {
  for (size_t number = 0; number < parts_.size(); ++number) {
    if (const auto row = parts_[number].segment->Find(id, version_)) return {number, *row};
  }
  throw OutOfRange(StrCat("id ", id, " is not among the index's ", size_, " items"));
}

// Bounds the time that a merge adds to a write.
int64_t ItemIndex::MostRowsInSegment() const {
  return std::max<int64_t>((int64_t{1} << 22) / std::max<int64_t>(depth_, 64), 2048);
}

ItemIndex ItemIndex::With(const IndexItems& written) const {
  const int64_t count = written.count();
  const int64_t* const ids = written.ids->data_as<int64_t>();
  ItemIndex next = *this;
  ++next.version_;
  std::vector<Place> replaced;
  for (int64_t i = 0; i < count; ++i) {
    CHECK(i == 0 || ids[i] > ids[i - 1]);
    if (ids[i] == next.size_) {
      ++next.size_;
      continue;
    }
    const auto [number, row] = Locate(ids[i]);
    replaced.push_back({ids[i], parts_[number].segment.get(), row});
    --next.parts_[number].live;
  }

  // The new rows are merged with the latest segments that are about as small, and with any written
  // segment in which over half of the rows have been replaced.
  std::vector<Place> moved;
  std::vector<Part> kept;
  bool takes_small = true;
  for (auto part = next.parts_.rbegin(); part != next.parts_.rend(); ++part) {
    const IndexSegment& segment = *part->segment;
    const int64_t so_far = count + static_cast<int64_t>(moved.size());
    takes_small &= part->live <= 2 * so_far && part->live + so_far <= MostRowsInSegment();
    const bool is_sparse = 2 * part->live < segment.items().count();
    if (part->live > 0 && !(segment.items().ids && (takes_small || is_sparse))) {
      kept.push_back(*part);
      continue;
    }
    const ItemIds own = segment.IdsAt(version_);
    for (int64_t row = 0; part->live > 0 && row < segment.items().count(); ++row) {
      if (own.Counts(row) && !std::binary_search(ids, ids + count, own.Of(row)))
        moved.push_back({own.Of(row), &segment, row});
    }
  }
  next.parts_.assign(kept.rbegin(), kept.rend());
  next.AddSegments(written, std::move(moved));
  for (const Place& place : replaced) place.segment->MarkReplaced(place.row, next.version_);
  return next;
}

void ItemIndex::AddSegments(const IndexItems& written, std::vector<Place> moved) {
  std::sort(moved.begin(), moved.end(), [](const Place& a, const Place& b) { return a.id < b.id; });
  const int64_t* const new_ids = written.ids->data_as<int64_t>();
  const ProductTask new_rows = written.AsTask();
  auto old = moved.begin();
  int64_t taken = 0;
  for (int64_t left = written.count() + (moved.end() - old); left > 0;) {
    const int64_t count = std::min(left, MostRowsInSegment());
    const DenseArray rows = OnHost({count, depth_}, DType::kFloat32);
    IndexItems items{Stored(rows), OnHost({count}, DType::kInt64), std::nullopt,
                     OnHost({count}, DType::kFloat32), OnHost({count}, DType::kFloat32)};
    for (int64_t i = 0; i < count; ++i) {
      const bool is_old =
          old != moved.end() && (taken == written.count() || old->id < new_ids[taken]);
      const IndexItems& source = is_old ? old->segment->items() : written;
      const int64_t row = is_old ? old->row : taken;
      ReadColumnOnCpu(is_old ? old->segment->table() : new_rows, row,
                      rows.data_as<float>() + i * depth_);
      items.ids->data_as<int64_t>()[i] = is_old ? (old++)->id : new_ids[taken++];
      items.bias->data_as<float>()[i] = IndexItems::EntryOf(source.bias, row);
      items.notes->data_as<float>()[i] = IndexItems::EntryOf(source.notes, row);
    }
    parts_.push_back({std::make_shared<IndexSegment>(std::move(items)), count});
    left -= count;
  }
}

Best ItemIndex::TopK(const DenseArray& queries, int64_t k, const std::optional<NDArray>& exclude,
                     const std::optional<NDArray>& include) const {
  const int64_t rows = queries.shape()[0];
  Best best{OnHost({rows, k}, DType::kFloat32), OnHost({rows, k}, DType::kInt64)};
  if (rows == 0 || k == 0) return best;
  const Exclusions lists = ViewOf(include);
  const int64_t group = include && include->shape()[0] != 1 ? 1 : rows;
  for (const Part& part : parts_) part.segment->items().rows->CheckFiles();
  for (int64_t first = 0; first < rows; first += group) {
    Axis allowed = Axis::Whole(size_);
    if (include) {
      const int64_t count = lists.indptr[first + 1] - lists.indptr[first];
      allowed = count > 0 ? Axis::Listed(lists.indices + lists.indptr[first], count) : Axis{};
    }
    Search(queries, {first, 1, group}, ViewOf(exclude), allowed, best);
  }
  for (const Part& part : parts_) part.segment->items().rows->CheckFiles();
  return best;
}

void ItemIndex::Search(const DenseArray& queries, const Axis& rows, Exclusions exclusions,
                       const Axis& allowed, const Best& best) const {
  const int64_t k = best.values.shape()[1];
  const Order order{false};
  const auto goal_for = [&](int64_t first, int64_t count) {
    return SelectGoal{count, allowed.count, k, order, exclusions.From(first), depth_};
  };
  const Plan plan(Context::Cpu(), {rows.count}, ProductPart::kMostRows,
                  [&](const Region& tile, Survey& /*survey*/) {
                    return CpuSelectorNeeds(goal_for(0, tile[0].count));
                  });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    const Axis own = rows.Part(tile.offset, tile.size);
    const SelectGoal goal = goal_for(own.start, own.count);
    RowHeaps heaps(goal, workspace);
    ProductSearch search(goal, heaps, workspace);
    for (size_t i = 0; allowed.count > 0 && i < parts_.size(); ++i) {
      parts_[i].segment->Search(queries.data_as<float>() + own.start * depth_, own.count, version_,
                                allowed, search);
    }
    ForEachOnCpu(own.count * k, WriteBest{heaps.Sort(), k, k, order, own, DType::kFloat32,
                                          DType::kInt64, best.values.data(), best.indices.data()});
  });
}

std::pair<DenseArray, DenseArray> ItemIndex::Gather(const DenseArray& ids, bool with_rows) const {
  const int64_t count = ids.shape().size();
  const DenseArray rows = OnHost({with_rows ? count : 0, depth_}, DType::kFloat32);
  const DenseArray notes = OnHost({count}, DType::kFloat32);
  for (int64_t i = 0; i < count; ++i) {
    const auto [number, row] = Locate(ids.data_as<int64_t>()[i]);
    const IndexSegment& segment = *parts_[number].segment;
    if (with_rows) ReadColumnOnCpu(segment.table(), row, rows.data_as<float>() + i * depth_);
    notes.data_as<float>()[i] = IndexItems::EntryOf(segment.items().notes, row);
  }
  return {rows, notes};
}

}  // namespace mxpool
