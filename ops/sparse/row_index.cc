#include "ops/sparse/row_index.h"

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

  // A hash table is at most half full, and the bitmap is chosen whenever it is no larger.
  const int hash_bits = 64 - __builtin_clzll(2 * view_.num_rows - 1);
  view_.num_words = (last_row - view_.first_row) / RowIndexView::kRowsPerWord + 1;
  if (view_.num_words > int64_t{1} << hash_bits || view_.num_rows > UINT32_MAX) {
    view_.num_words = int64_t{1} << hash_bits;
    view_.hash_shift = 64 - hash_bits;
  }
  words_ = DenseArray(rows_.context(), Shape{view_.num_words}, DType::kInt64,
                      "row_sparse_array's search table");
  view_.words = words_.data_as<uint64_t>();
  ForEach(stream, view_.num_words, InitRowIndex{view_});
  if (view_.hash_shift != 0) ForEach(stream, view_.num_rows, HashRow{view_});
}

void RowIndex::Find(Stream& stream, const Axis& wanted, int64_t* slots) const {
  const FindSlots task{view_, wanted, slots};
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return ForEachOnGpu(stream, wanted.count, task);
  }
  FindSlotsOnCpu(task);
}

}  // namespace mxpool
