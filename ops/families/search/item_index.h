// One version of a table that is searched while it changes. A write puts its rows in a new segment,
// and marks the old ones as replaced from the next version on. So a search takes no lock, and sees
// each write whole or not at all. Small segments are merged, but the original table is never
// copied.
#pragma once

#include <memory>
#include <vector>

#include "ops/families/search/segment.h"
#include "ops/families/topk/topk.h"

namespace mxpool {

class MXPOOL_API ItemIndex {
 public:
  explicit ItemIndex(IndexItems items);

  int64_t size() const { return size_; }
  int64_t segments() const { return static_cast<int64_t>(parts_.size()); }

  // Returns the next version, which has the rows `written`. Call it only on the latest version,
  // from one thread at a time. New ids must continue from size() with no gap. If it throws, nothing
  // has changed.
  ItemIndex With(const IndexItems& written) const;

  // The best k items for each of the float32 `queries`. `exclude` is a csr array with a row for
  // each query. `include` is a csr array too, with a row for each query or one row for all.
  Best TopK(const DenseArray& queries, int64_t k, const std::optional<NDArray>& exclude,
            const std::optional<NDArray>& include) const;
  // The rows and the notes of some int64 ids.
  std::pair<DenseArray, DenseArray> Gather(const DenseArray& ids, bool with_rows) const;

 private:
  struct Part {
    std::shared_ptr<const IndexSegment> segment;
    int64_t live;  // rows that are not replaced
  };
  // A row of one of the parts.
  struct Place {
    int64_t id;
    const IndexSegment* segment;
    int64_t row;
  };

  std::pair<size_t, int64_t> Locate(int64_t id) const;
  int64_t MostRowsInSegment() const;
  void AddSegments(const IndexItems& written, std::vector<Place> moved);
  void Search(const DenseArray& queries, const Axis& rows, Exclusions exclusions,
              const Axis& allowed, const Best& best) const;

  int64_t size_;
  int64_t depth_;
  int64_t version_ = 0;
  std::vector<Part> parts_;
};

}  // namespace mxpool
