#include "ops/families/search/index_writes.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/engine/plan/interrupt.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/sparse/csr.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// A large table is cut into this many segments, each of which can give its memory back alone.
constexpr int64_t kSegmentsOfTable = 16;

int64_t ValuesInRow(const Expr& rows) {
  return IsSparse(rows) ? CeilDiv(rows.input(0).shape().size(), rows.shape()[0]) : rows.shape()[1];
}

// A sixteenth of a table of this many such rows, unless that is little.
int64_t SegmentRows(const Expr& rows, int64_t count) {
  const int64_t least = (int64_t{1} << 20) / std::max<int64_t>(ValuesInRow(rows), 16);
  return std::max({CeilDiv(count, kSegmentsOfTable), least, int64_t{2048}});
}

// Bounds the time that a merge adds to a write.
int64_t MostMergedRows(const Expr& rows, int64_t count) {
  return std::min(SegmentRows(rows, count), 4 * SegmentRows(rows, 0));
}

// The stored array under a segment's dense rows.
const DenseArray& StoredUnder(const Expr& rows) {
  return StoredArray(rows) != nullptr ? *StoredArray(rows) : StoredUnder(rows.input());
}

// Of dense vectors, in the format that they lie in.
size_t RowBytes(const Expr& rows) {
  const std::optional<FloatLines> lines = LinesOf(rows);
  return rows.shape()[1] * (lines ? SizeOf(lines->format) : SizeOf(rows.dtype()));
}

// Stores these rows of dense vectors. Lines keep their format.
ExprPtr Copied(const ExprPtr& rows, const Axis& places) {
  const std::optional<FloatLines> lines = LinesOf(*rows);
  const int64_t depth = rows->shape()[1];
  const DenseArray copy(Context::Cpu(), {places.count, depth}, DTypeOf(lines.value().format),
                        kIndexOrigin);
  const int64_t size = SizeOf(lines->format);
  rows->CheckFiles();
  ForEachOnCpu(
      places.count,
      [&](int64_t i) {
        std::memcpy(copy.data() + i * depth * size,
                    lines->values + places[i] * lines->stride * size, depth * size);
      },
      depth);
  rows->CheckFiles();
  return Cast(Stored(copy), rows->dtype());
}

ExprPtr InPool(const ExprPtr& values) {
  if (values == nullptr || IsSparse(*values)) return values;
  return Stored(Materialize(values, Context::Cpu(), kIndexOrigin));
}

// Completes a segment that has its rows and its ids.
ItemSegment Prepared(ItemSegment segment, bool owns_rows, Metric metric) {
  segment.bias = InPool(segment.bias);
  segment.own_bytes = owns_rows ? static_cast<size_t>(segment.rows->bulk().held_bytes) : 0;
  segment.Invert();
  if (segment.postings) segment.own_bytes *= 2;
  Round(segment, metric);
  return segment;
}

ExprPtr InFormOf(const Table& table, const ExprPtr& rows) {
  return table.is_sparse ? AsSparse(rows, table.metric) : AsDense(rows, table.metric);
}

// Without `ids`, the rows' ids count up from the table's next.
void AppendRows(Table& table, const ExprPtr& rows, const ExprPtr& bias,
                const std::optional<IndexList>& ids, bool copies) {
  const int64_t count = rows->shape()[0];
  if (count == 0) return;
  const int64_t step = SegmentRows(*rows, count);
  const bool has_lines = !table.is_sparse && LinesOf(*rows);
  for (int64_t first = 0; first < count; first += step) {
    CheckInterrupt();
    const Axis some{first, 1, std::min(step, count - first)};
    ItemSegment segment{!has_lines ? InPool(RowsOf(rows, some))
                        : copies   ? Copied(rows, some)
                                   : RowsOf(rows, some),
                        RowsOf(bias, some), table.next_id + first};
    if (ids) segment.ids.emplace(ids->On(Context::Cpu()).View(first, {some.count}));
    table.Append(Prepared(std::move(segment), copies || !has_lines, table.metric));
  }
}

// Where the items of some ids lie, and their marks.
class Dropping {
 public:
  // `ids` are distinct. This changes only `table`, which is the caller's own copy.
  Dropping(Table& table, const IndexList& ids)
      : version_(table.version + 1),
        parts_(ids.size(), kIndexOrigin),
        rows_(ids.size(), kIndexOrigin) {
    for (int64_t i = 0; i < ids.size(); ++i) {
      std::tie(parts_[i], rows_[i]) = Locate(table, ids[i]);
      Table::Part& part = table.parts[parts_[i]];
      --part.live;
      if (part.marks) continue;
      part.marks.emplace(Context::Cpu(), Shape{part.segment->count()}, DType::kInt64, kIndexOrigin);
      for (int64_t row = 0; row < part.segment->count(); ++row)
        new (part.marks->data_as<std::atomic<int64_t>>() + row) std::atomic<int64_t>(INT64_MAX);
    }
  }

  // The items' biases, or null if the table has none.
  ExprPtr Biases(const Table& table) const {
    const auto has_bias = [](const Table::Part& part) { return part.segment->bias != nullptr; };
    if (std::none_of(table.parts.begin(), table.parts.end(), has_bias)) return nullptr;
    const DenseArray biases(Context::Cpu(), {rows_.size()}, DType::kFloat32, kIndexOrigin);
    for (int64_t i = 0; i < rows_.size(); ++i) {
      const float* own = table.parts[parts_[i]].segment->bias_values();
      biases.data_as<float>()[i] = own != nullptr ? own[rows_[i]] : -0.0F;
    }
    return Stored(biases);
  }

  // Earlier versions share the marks, so this comes last, when nothing can fail any more.
  void Commit(Table& table) const noexcept {
    table.version = version_;
    for (int64_t i = 0; i < rows_.size(); ++i) {
      table.parts[parts_[i]].marks->data_as<std::atomic<int64_t>>()[rows_[i]].store(
          version_, std::memory_order_relaxed);
    }
    const auto is_empty = [](const Table::Part& part) { return part.live == 0; };
    table.parts.erase(std::remove_if(table.parts.begin(), table.parts.end(), is_empty),
                      table.parts.end());
  }

 private:
  static std::pair<int64_t, int64_t> Locate(const Table& table, int64_t id) {
    if (id < 0 || id >= table.next_id)
      throw OutOfRange(StrCat("id ", id, " is not among the index's ", table.next_id, " ids"));
    for (size_t number = 0; number < table.parts.size(); ++number) {
      if (const auto row = table.parts[number].Find(id, table.version)) return {number, *row};
    }
    throw OutOfRange(StrCat("item ", id, " has been removed"));
  }

  int64_t version_;
  IndexList parts_;
  IndexList rows_;
};

// The live rows among `places` of a part, with their ids. Dense ones are copied.
ItemSegment LiveRows(const Table& table, const Table::Part& part, const Axis& places) {
  const ItemSegment& old = *part.segment;
  const ItemIds ids = part.IdsAt(table.version);
  int64_t count = 0;
  for (int64_t i = 0; i < places.count; ++i) count += ids.Counts(places[i]) ? 1 : 0;
  const IndexList rows(count, kIndexOrigin);
  const IndexList own_ids(count, kIndexOrigin);
  for (int64_t i = 0, at = 0; at < count; ++i) {
    if (!ids.Counts(places[i])) continue;
    rows[at] = places[i];
    own_ids[at++] = ids.Of(places[i]);
  }
  const Axis live = Axis::Listed(rows.begin(), count);
  const bool has_lines = !table.is_sparse && LinesOf(*old.rows);
  old.CheckRows(live);
  return {has_lines ? Copied(old.rows, live) : InPool(RowsOf(old.rows, rows)),
          RowsOf(old.bias, rows), 0, own_ids};
}

ItemSegment Merged(const Table& table, size_t first_part) {
  std::vector<ExprPtr> rows;
  std::vector<ExprPtr> biases;
  std::vector<ExprPtr> ids;
  bool has_bias = false;
  for (size_t number = first_part; number < table.parts.size(); ++number) {
    const Table::Part& part = table.parts[number];
    const ItemSegment live = LiveRows(table, part, Axis::Whole(part.segment->count()));
    has_bias |= live.bias != nullptr;
    rows.push_back(table.is_sparse ? live.rows : Stored(StoredUnder(*live.rows)));
    biases.push_back(live.bias != nullptr ? live.bias
                                          : Constant(Context::Cpu(), {part.live}, DType::kFloat32,
                                                     Number::Of(-0.0)));
    ids.push_back(Stored(live.ids->On(Context::Cpu())));
  }
  DType dtype = rows[0]->dtype();
  for (const ExprPtr& some : rows) dtype = Promote(dtype, some->dtype());
  Arrays sparse;
  for (ExprPtr& some : rows) {
    if (table.is_sparse) sparse.emplace_back(some, StorageType::kCsr);
    some = Cast(some, dtype);
  }
  ExprPtr joined =
      table.is_sparse ? JoinCsr(sparse, Context::Cpu()).Snapshot() : InPool(Concatenate(rows, 0));
  rows.clear();
  const DenseArray all_ids = Materialize(Concatenate(ids, 0), Context::Cpu(), kIndexOrigin);
  const IndexList order = StableOrder(IndexList(all_ids), kIndexOrigin);
  joined = Cast(InPool(RowsOf(joined, order)), ComputeType(dtype));
  return Prepared({joined, has_bias ? RowsOf(InPool(Concatenate(biases, 0)), order) : nullptr, 0,
                   IndexList(Pick(all_ids, order, kIndexOrigin))},
                  true, table.metric);
}

// Whether rewriting a part would give back a good share of its memory.
bool IsWasteful(const Table& table, const Table::Part& part) {
  const ItemSegment& segment = *part.segment;
  const size_t fresh = part.live * (BytesOfItem(segment) + sizeof(int64_t));
  if (part.marks && 4 * part.live <= 3 * segment.count() &&
      4 * fresh <= 3 * (segment.own_bytes + part.marks->bytes()))
    return true;
  if (table.is_sparse) return false;
  // An array that the index shared, and is now the last to hold, goes when all its parts have.
  const std::shared_ptr<Buffer>& buffer = StoredUnder(*segment.rows).buffer();
  if (buffer.use_count() > 1 || buffer->bytes() <= segment.own_bytes) return false;
  size_t kept = 0;
  for (const Table::Part& other : table.parts) {
    if (StoredUnder(*other.segment->rows).buffer() == buffer)
      kept += other.live * RowBytes(*other.segment->rows);
  }
  return 3 * kept <= 2 * buffer->bytes();
}

// Where the latest segments begin that are each at most twice as large as all later ones.
size_t FirstToMerge(const Table& table) {
  size_t first = table.parts.size() - 1;
  const Expr& latest = *table.parts[first].segment->rows;
  for (int64_t rows = table.parts[first].live; first > 0; rows += table.parts[--first].live) {
    const Table::Part& part = table.parts[first - 1];
    const bool are_integers = part.segment->rows->dtype() == DType::kInt64;
    if (part.live > 2 * rows || part.live + rows > MostMergedRows(latest, table.size()) ||
        are_integers != (latest.dtype() == DType::kInt64)) {
      break;
    }
  }
  return first;
}

}  // namespace

void Round(ItemSegment& segment, Metric metric) {
  const std::optional<FloatLines> lines =
      IsSparse(*segment.rows) ? std::nullopt : LinesOf(*segment.rows);
  if (!lines || !RoundedTable::Pays(segment.count(), segment.rows->shape()[1])) return;
  segment.rows->CheckFiles();
  const RoundedTable::Parts& parts =
      segment.rounded.emplace(segment.AsTask(*lines), metric).parts();
  segment.own_bytes += parts.words.bytes() + parts.order.bytes();
}

size_t BytesOfItem(const ItemSegment& segment) {
  const Expr& rows = *segment.rows;
  if (IsSparse(rows)) return 2 * static_cast<size_t>(rows.bulk().held_bytes) / segment.count();
  return RowBytes(rows) + (segment.rounded ? rows.shape()[1] + 16 : 0);
}

ItemSegment Rewritten(const Table& table, const Table::Part& part, const Axis& places) {
  return Prepared(LiveRows(table, part, places), true, table.metric);
}

Table WithAdded(Table table, const ExprPtr& rows, const ExprPtr& bias, bool copies) {
  AppendRows(table, InFormOf(table, rows), bias, std::nullopt, copies);
  table.next_id += rows->shape()[0];
  return table;
}

Table WithUpdated(Table table, const IndexList& ids, const ExprPtr& rows, const ExprPtr& bias) {
  const IndexList order = StableOrder(ids, kIndexOrigin);
  int64_t count = 0;
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (i + 1 == ids.size() || ids[order[i + 1]] != ids[order[i]]) order[count++] = order[i];
  }
  const IndexList places = order.First(count);
  const IndexList rising(Pick(ids.On(Context::Cpu()), places, kIndexOrigin));
  const Dropping dropping(table, rising);
  ExprPtr own = InFormOf(table, rows);
  if (!std::is_sorted(places.begin(), places.end()) || count < ids.size()) {
    const bool has_lines = !table.is_sparse && LinesOf(*own);
    own = has_lines ? Copied(own, Axis::Listed(places.begin(), count)) : RowsOf(own, places);
  }
  AppendRows(table, own, bias != nullptr ? RowsOf(bias, places) : dropping.Biases(table), rising,
             true);
  dropping.Commit(table);
  return table;
}

Table WithRemoved(Table table, const IndexList& ids) {
  Dropping(table, Distinct(ids, kIndexOrigin)).Commit(table);
  return table;
}

std::optional<Table> Tidied(Table table) {
  if (table.parts.empty()) return std::nullopt;
  if (const size_t first = FirstToMerge(table); first + 1 < table.parts.size()) {
    ItemSegment merged = Merged(table, first);
    table.parts.resize(first);
    table.Append(std::move(merged));
    return table;
  }
  for (Table::Part& part : table.parts) {
    const ItemSegment& segment = *part.segment;
    if (!IsWasteful(table, part)) continue;
    part = {
        std::make_shared<const ItemSegment>(Rewritten(table, part, Axis::Whole(segment.count()))),
        part.live};
    return table;
  }
  return std::nullopt;
}

}  // namespace mxpool
