// Exact search. Queries and items are matrices with a vector in each row, dense or csr.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "mxpool/error.h"
#include "mxpool/functions.h"

namespace mxpool {

struct Table;

namespace search {

struct Scores {
  Metric metric = Metric::kDot;
  nd::MaybeArray bias = {};  // a number for each item, which is added to its score
};

struct Request {
  // csr arrays of the items to leave out, and of the only ones that may appear. Each has a row for
  // each query, or one row for all.
  nd::MaybeArray exclude = {};
  nd::MaybeArray include = {};
  // Of the scores. Only Metric::kL2 is computed in float64, and so may ask for that.
  DType dtype = DType::kFloat32;
};

// The refusal of a result of Within that does not fit the budget.
class MXPOOL_API TooManyPairs : public OutOfMemory {
 public:
  TooManyPairs(const OutOfMemory& refusal, std::optional<double> threshold)
      : OutOfMemory(refusal), threshold(threshold) {}

  std::optional<double> threshold;  // one with which it would, if that leaves any pair
};

// As `exclude`, it leaves item i out of row i.
MXPOOL_API nd::Array Self(int64_t queries, int64_t items);

// The best k items for each query, best first. Dense items on a GPU are searched there.
MXPOOL_API nd::Selected TopK(const nd::Array& queries, const nd::Array& items, int64_t k,
                             const Scores& scores = {}, const Request& request = {});
// A csr array on the host, with every score that is as good as its query's threshold or better.
// There is one threshold for each query, or one for all.
MXPOOL_API nd::Array Within(const nd::Array& queries, const nd::Array& items,
                            const nd::Array& thresholds, const Scores& scores = {},
                            const Request& request = {});

// A table on the host, with its screens computed ahead. It finds what TopK and Within find. Any
// number of threads may query it while one writes to it. A write that fails changes nothing.
class MXPOOL_API Index {
 public:
  // By default it copies only a table that others can write to.
  explicit Index(const nd::Array& items, const Scores& scores = {},
                 std::optional<bool> copies = {});
  // By default it maps a large file, and copies a small one.
  static Index Load(const std::string& path, std::optional<bool> maps = {});
  void Save(const std::string& path) const;

  Metric metric() const;
  int64_t depth() const;
  int64_t size() const;
  // The id of the next item to be added. No id is used twice.
  int64_t next_id() const;

  nd::Selected TopK(const nd::Array& queries, int64_t k, const Request& request = {}) const;
  nd::Array Within(const nd::Array& queries, const nd::Array& thresholds,
                   const Request& request = {}) const;

  // Returns the first of the new items' ids.
  int64_t Add(const nd::Array& items, const nd::MaybeArray& bias = {});
  // Without a bias the items keep theirs. Of a repeated id, the last counts.
  void Update(const nd::Array& ids, const nd::Array& items, const nd::MaybeArray& bias = {});
  void Remove(const nd::Array& ids);

  // For the library's own use: the present version.
  std::shared_ptr<const Table> table() const;

  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  Index(Index&&) = default;
  Index& operator=(Index&&) = default;
  ~Index() = default;

 private:
  explicit Index(Table table);
  void Publish(Table next);

  std::shared_ptr<const Table> latest_;
};

}  // namespace search
}  // namespace mxpool
