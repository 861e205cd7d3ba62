// The items of a search, in segments. A plain search has one segment, with nothing computed ahead.
// An index has a Table for each of its versions, and those share their segments.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/families/linear/product_kernel.h"
#include "ops/families/search/sparse_search.h"
#include "ops/families/search/vectors.h"
#include "ops/families/topk/rounded_table.h"

namespace mxpool {

// Never changes once it is in a table.
struct ItemSegment {
  int64_t count() const { return rows->shape()[0]; }
  // Null unless there is a bias, and that lies in memory.
  const float* bias_values() const;
  // A product with these lines as its right operand. The caller fills in the left one.
  ProductTask AsTask(const FloatLines& lines) const;
  // Call before reading rows other than through the screens: see RoundedTable::CheckLate.
  void CheckRows(const Axis& places) const;
  // Sets `postings`, if the rows are sparse.
  void Invert();

  ExprPtr rows;            // see vectors.h
  ExprPtr bias = nullptr;  // float32
  int64_t first_id = 0;
  std::optional<IndexList> ids = {};  // rising. Without them, ids count up from `first_id`
  std::optional<RoundedTable> rounded = {};
  std::optional<Postings> postings = {};
  size_t own_bytes = 0;  // what dropping the segment would give back to the pool
};

struct Table {
  struct Part {
    ItemIds IdsAt(int64_t version) const;
    // The row that has this id in that version.
    std::optional<int64_t> Find(int64_t id, int64_t version) const;

    std::shared_ptr<const ItemSegment> segment;
    int64_t live;                          // rows that are not dropped
    std::optional<DenseArray> marks = {};  // ItemIds::dropped_at, once a row has been dropped
  };

  // `rows` are as in vectors.h, and `bias` may be null.
  static Table Of(const ExprPtr& rows, const ExprPtr& bias, Metric metric);

  void Append(ItemSegment segment);
  int64_t size() const;
  // The items that have these rising ids, read lazily. If it `renumbers`, their ids become their
  // places in the list.
  Table Only(const IndexList& ids, bool renumbers) const;
  void CheckFiles() const;

  Order order() const { return {metric == Metric::kL2}; }
  // In which scores are compared.
  DType score_dtype() const { return metric == Metric::kL2 ? DType::kFloat64 : DType::kFloat32; }

  Metric metric;
  int64_t depth;
  bool is_sparse;
  int64_t next_id;
  bool is_wide = false;  // its first items came in a dtype that float32 does not hold
  int64_t version = 0;
  std::vector<Part> parts = {};
};

}  // namespace mxpool
