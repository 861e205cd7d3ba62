// A table's screens, computed ahead: its rows from the longest down, in panels of 8-bit integers.
#pragma once

#include <optional>

#include "ops/families/topk/screen_rows.h"
#include "storage/array/dense_array.h"

namespace mxpool {

// The name under which memory reports list an index's arrays.
constexpr const char* kIndexOrigin = "search.Index";

// Writes the indices of `lengths` to `order`, longest first. The sort is approximate: lengths
// within a sixteenth of each other may come in either order.
void SortByLength(const float* lengths, int64_t count, int64_t* order);

// Serves only searches for the highest scores.
class RoundedTable {
 public:
  // Rounds the task's right operand. Returns nothing if that would not pay on this processor.
  static std::optional<RoundedTable> Of(const ProductTask& task);

  const Rounding& rounding() const { return rounding_; }
  const int64_t* order() const { return order_.data_as<int64_t>(); }
  int64_t panels() const { return words_.shape()[0]; }
  int32_t* words(int64_t panel) const {
    return words_.data_as<int32_t>() + panel * words_.shape()[1];
  }
  Extent& extent(int64_t panel) const { return extents_.data_as<Extent>()[panel]; }
  // The extent that covers `panel` and all later panels.
  Extent& extent_from(int64_t panel) const { return extent(panels() + panel); }

 private:
  RoundedTable(const ProductTask& task, const ByteLayout& layout);

  DenseArray centre_;
  DenseArray order_;
  DenseArray words_;
  DenseArray extents_;
  Rounding rounding_;
};

}  // namespace mxpool
