// Some of an index's items. Nothing in a segment changes but the marks on rows that are replaced.
#pragma once

#include <atomic>
#include <optional>

#include "ops/engine/expr/expr.h"
#include "ops/families/topk/product_search.h"

namespace mxpool {

// Items and their data, all on the host. Each optional array has an entry for each row.
struct IndexItems {
  ExprPtr rows;                      // float32, with Expr::AsLines
  std::optional<DenseArray> ids;     // int64 and rising. Without them, rows are numbered from 0
  std::optional<DenseArray> scales;  // float64, as in ProductTask
  std::optional<DenseArray> bias;    // float32
  std::optional<DenseArray> notes;   // float32: kept for the caller, and not searched

  int64_t count() const { return rows->shape()[0]; }
  int64_t depth() const { return rows->shape()[1]; }
  // A product with the rows as its right operand. The caller fills in the left operand.
  ProductTask AsTask() const;
  // A missing bias or note reads as -0, which changes no sum.
  static float EntryOf(const std::optional<DenseArray>& vector, int64_t row) {
    return vector ? vector->data_as<float>()[row] : -0.0F;
  }
};

class IndexSegment {
 public:
  explicit IndexSegment(IndexItems items);

  const IndexItems& items() const { return items_; }
  const ProductTask& table() const { return table_; }
  ItemIds IdsAt(int64_t version) const;
  // The row that has this id in that version.
  std::optional<int64_t> Find(int64_t id, int64_t version) const;
  void MarkReplaced(int64_t row, int64_t version) const noexcept {
    replaced_at()[row].store(version, std::memory_order_relaxed);
  }

  // `allowed`, if it has a list, holds rising ids.
  void Search(const float* queries, int64_t rows, int64_t version, const Axis& allowed,
              ProductSearch& search) const;

 private:
  std::atomic<int64_t>* replaced_at() const { return marks_.data_as<std::atomic<int64_t>>(); }

  IndexItems items_;
  ProductTask table_;
  DenseArray marks_;
  std::optional<RoundedTable> rounded_;
};

}  // namespace mxpool
