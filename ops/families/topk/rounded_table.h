// A table's screens, computed ahead: its rows from the longest down, in panels of 8-bit integers.
#pragma once

#include <array>
#include <memory>

#include "ops/families/topk/screen_rows.h"
#include "storage/array/dense_array.h"
#include "storage/io/checked_file.h"

namespace mxpool {

// The name under which memory reports list an index's arrays.
constexpr const char* kIndexOrigin = "search.Index";

// Writes the indices of `lengths` to `order`, longest first. The sort is approximate: lengths
// within a sixteenth of each other may come in either order.
void SortByLength(const float* lengths, int64_t count, int64_t* order);

// Serves only searches for the best scores under its metric.
class RoundedTable {
 public:
  // All that a table holds.
  struct Parts {
    DenseArray centre;   // float32, with the rounding's length after it
    DenseArray order;    // int64
    DenseArray words;    // int32
    DenseArray extents;  // float32
  };

  // Whether rounding such a table pays on this processor.
  static bool Pays(int64_t columns, int64_t depth);
  // The shapes and dtypes of the parts, in their order.
  static std::array<ArrayLabel, 4> LabelsOf(int64_t columns, int64_t depth,
                                            const ByteLayout& layout);

  // Rounds the task's right operand.
  RoundedTable(const ProductTask& task, Metric metric);
  // Takes the parts that such a table had.
  RoundedTable(Parts parts, Metric metric, const ByteLayout& layout);

  const Parts& parts() const { return parts_; }
  const Rounding& rounding() const { return rounding_; }
  const int64_t* order() const { return parts_.order.data_as<int64_t>(); }
  int64_t panels() const { return parts_.words.shape()[0]; }
  int32_t* words(int64_t panel) const {
    return parts_.words.data_as<int32_t>() + panel * parts_.words.shape()[1];
  }
  Extent& extent(int64_t panel) const { return parts_.extents.data_as<Extent>()[panel]; }
  // The extent that covers `panel` and all later panels.
  Extent& extent_from(int64_t panel) const { return extent(panels() + panel); }

  // The screens leave few items to read. So if those lie in a file, each is checked only then.
  void CheckLate(std::shared_ptr<const CheckedFile> file) { file_ = std::move(file); }
  bool is_checked_late() const { return file_ != nullptr; }
  void CheckColumns(const ProductTask& task, int64_t first, int64_t count) const;

 private:
  Parts parts_;
  Rounding rounding_;
  std::shared_ptr<const CheckedFile> file_;
};

}  // namespace mxpool
