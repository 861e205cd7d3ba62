#pragma once

#include "ops/engine/expr/survey.h"
#include "ops/families/topk/search.h"

namespace mxpool {

// On the host, finds the best k of whole rows by sorting each as far as that.
class RowSorter {
 public:
  // Whether this is quicker than the search along `route`, in little more scratch.
  static bool Beats(const Route& route, int64_t k);

  // A result without a dtype is not wanted.
  RowSorter(const ExprPtr& scores, int64_t k, Order order, std::optional<DType> value_dtype,
            std::optional<DType> index_dtype);

  // Bounds the time between two checks for Ctrl-C.
  int64_t most_rows() const;

  // `rows` has all axes but the last.
  Scratch Needs(const Region& rows, Survey& survey) const;
  // The results are written from row `first` of each array on.
  void Run(const Region& rows, std::byte* values, std::byte* indices, int64_t first,
           Workspace workspace) const;

 private:
  int64_t length() const { return scores_->shape().back(); }
  Region LinesOf(Region rows) const;
  size_t WorkingBytes(const Region& rows) const;

  ExprPtr scores_;
  int64_t k_;
  Order order_;
  std::optional<DType> value_dtype_;
  std::optional<DType> index_dtype_;
};

}  // namespace mxpool
