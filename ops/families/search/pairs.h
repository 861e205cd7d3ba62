// What `within` does with the pairs that it finds. Their number is unknown until the sweep ends.
#pragma once

#include <optional>
#include <vector>

#include "ops/families/sparse/index_list.h"
#include "ops/families/topk/order.h"
#include "storage/array/sparse_arrays.h"
#include "storage/pool/allocation.h"

namespace mxpool {

// Takes pairs in any order, from one thread at a time.
class Pairs {
 public:
  virtual ~Pairs() = default;
  virtual void Take(int64_t row, int64_t column, double score) = 0;
  // A pair that does not beat this is not wanted.
  virtual Entry bar() const { return Entry::Empty(); }
};

// Puts each pair in its row of the result, once it is known how many each row has.
class CsrPairs final : public Pairs {
 public:
  // Takes over `counts`, which has 0 and then each row's count.
  CsrPairs(const Shape& shape, DType dtype, const IndexList& counts);
  void Take(int64_t row, int64_t column, double score) override;
  CsrArray Finish();

 private:
  template <typename T>
  void SortRows(int64_t begin, int64_t end) const;

  CsrArray csr_;
  int64_t taken_ = 0;
};

// Counts the pairs of each row.
class PairCounts : public Pairs {
 public:
  explicit PairCounts(int64_t rows);
  void Take(int64_t row, int64_t column, double score) override;

  int64_t total() const { return total_; }
  // As CsrPairs takes them.
  const IndexList& counts() const { return counts_; }

 private:
  IndexList counts_;
  int64_t total_ = 0;
};

// Also keeps them, while the pool has room.
class KeptPairs final : public PairCounts {
 public:
  struct Full {};  // thrown when it has not

  KeptPairs(int64_t rows, int64_t columns) : PairCounts(rows), columns_(columns) {}
  void Take(int64_t row, int64_t column, double score) override;
  void Replay(Pairs& other) const;
  void Forget() { chunks_.clear(); }

 private:
  struct Pair {
    int64_t place;
    double score;
  };
  static constexpr int64_t kChunk = 4096;

  int64_t columns_;
  std::vector<Allocation> chunks_;
};

// Finds how good a score must be for at most `most` pairs to be left. Once there are more, its bar
// rises, so the rest of the sweep is as quick as one with a fitting threshold.
class PairCensus final : public PairCounts {
 public:
  PairCensus(int64_t rows, int64_t most, Order order);
  void Take(int64_t row, int64_t column, double score) override;
  Entry bar() const override { return bar_; }

  // After a sweep of more than `most` pairs: the best score to leave out, and the best of all.
  std::pair<double, double> Finish();

 private:
  // Keeps one more, which becomes the bar.
  void KeepBest(int64_t count);

  int64_t most_;
  Order order_;
  IndexList keys_;
  int64_t count_ = 0;
  Entry bar_ = Entry::Empty();
};

}  // namespace mxpool
