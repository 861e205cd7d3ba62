#include "ops/families/sparse/row_index.h"

#include <algorithm>
#include <utility>

#include "storage/device/for_each.h"

namespace mxpool {

RowIndex::RowIndex(DenseArray rows) : rows_(std::move(rows)) {
  view_.rows = rows_.data_as<int64_t>();
  view_.num_rows = rows_.shape().size();
  if (view_.num_rows == 0) return;
  Stream& stream = ComputeStream(rows_.context());
  int64_t last_row = 0;
  stream.Download(&view_.first_row, view_.rows, sizeof(int64_t));
  stream.Download(&last_row, view_.rows + view_.num_rows - 1, sizeof(int64_t));

  // The bitmap is chosen whenever it is no larger than the hash table.
  UseHashTable(view_.num_rows);
  const int64_t bitmap_words = (last_row - view_.first_row) / RowIndexView::kRowsPerWord + 1;
  if (bitmap_words <= view_.num_words && view_.num_rows <= UINT32_MAX) {
    view_.num_words = bitmap_words;
    view_.hash_shift = 0;
  }
  Build();
}

RowIndex::RowIndex(DenseArray rows, int64_t capacity) : rows_(std::move(rows)) {
  view_.rows = rows_.data_as<int64_t>();
  view_.num_rows = rows_.shape().size();
  UseHashTable(std::max<int64_t>(capacity, 1));
  Build();
}

RowIndex RowIndex::Extended(DenseArray rows) const {
  const int64_t count = rows.shape().size();
  CHECK(rows.data() == rows_.data() && view_.hash_shift != 0 && 2 * count <= view_.num_words);
  RowIndex longer = *this;
  longer.rows_ = std::move(rows);
  longer.view_.num_rows = count;
  ForEach(ComputeStream(rows_.context()), count - view_.num_rows,
          HashRow{longer.view_, view_.num_rows});
  return longer;
}

// The table is at most half full.
void RowIndex::UseHashTable(int64_t capacity) {
  const int bits = 64 - __builtin_clzll(2 * capacity - 1);
  view_.num_words = int64_t{1} << bits;
  view_.hash_shift = 64 - bits;
}

void RowIndex::Build() {
  words_ = DenseArray(rows_.context(), Shape{view_.num_words}, DType::kInt64,
                      "row_sparse_array's search table");
  view_.words = words_.data_as<uint64_t>();
  Stream& stream = ComputeStream(rows_.context());
  ForEach(stream, view_.num_words, InitRowIndex{view_});
  if (view_.hash_shift != 0) ForEach(stream, view_.num_rows, HashRow{view_, 0});
}

void RowIndex::Find(Stream& stream, const Axis& wanted, int64_t* slots) const {
  const FindSlots task{view_, wanted, slots};
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return ForEachOnGpu(stream, wanted.count, task);
  }
  FindSlotsOnCpu(task);
}

}  // namespace mxpool
