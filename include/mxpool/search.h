// Exact search by the dot product. The items are a matrix with a vector in each row.
#pragma once

#include <memory>

#include "mxpool/functions.h"

namespace mxpool {

class ItemIndex;

namespace search {

// The best k items for each query. `bias` is added to each item's score. `exclude` is a csr array
// of the items to leave out for each query.
inline nd::Selected TopK(const nd::Array& queries, const nd::Array& items, int64_t k,
                         const nd::MaybeArray& bias = {}, const nd::MaybeArray& exclude = {}) {
  return nd::TopK(nd::Linear(queries, items, bias), k, {-1, false, exclude});
}

// A table on the host, as float32, with its screens computed ahead. It finds what TopK finds. Any
// number of threads may query it, and one at a time may add to it meanwhile.
class MXPOOL_API Index {
 public:
  explicit Index(const nd::Array& items, const nd::MaybeArray& bias = {});

  int64_t size() const;
  nd::Selected TopK(const nd::Array& queries, int64_t k, const nd::MaybeArray& exclude = {}) const;
  // The new items' ids go on from size().
  void Add(const nd::Array& items, const nd::MaybeArray& bias = {});

 private:
  int64_t depth_ = 0;
  std::shared_ptr<const ItemIndex> latest_;
};

}  // namespace search
}  // namespace mxpool
