// Scores of sparse queries on the host, at the cost of their stored values. A product adds its
// rounded terms in the order of their columns. Vectors are as in vectors.h.
#pragma once

#include <optional>

#include "ops/families/sparse/csr_algebra.h"
#include "ops/families/topk/score_sink.h"

namespace mxpool {

// An inverted index of sparse items: for each column, the items that store a value there.
class Postings {
 public:
  // Scores are added up for this many items at a time, so that they stay in the nearest cache.
  static constexpr int64_t kBlock = 4096;

  // The best that the items of a block can score without a column in common with the query.
  struct Outlook {
    double least_squares;
    double best_bias;
  };

  // `bias` may be null. `by_column` is the transpose of `items`.
  Postings(const CsrArray& items, CompactCsr by_column, const float* bias);

  const CompactCsr& by_column() const { return by_column_; }
  const double* squares() const { return squares_.data_as<double>(); }
  const Outlook& outlook(int64_t block) const { return outlooks_.data_as<Outlook>()[block]; }

 private:
  CompactCsr by_column_;
  DenseArray squares_;  // of each item, if the items are float64 and so measure distances
  DenseArray outlooks_;
};

struct SparseJob {
  const CsrArray& queries;
  Axis rows;  // of the queries. The sink counts from the first of them
  const float* bias;
  ItemIds ids;
  ScoreSink& sink;
};

void SearchPostings(const SparseJob& job, const CsrArray& items, const Postings& postings);
// For `count` dense items of the queries' dtype, one after another.
void SearchLines(const SparseJob& job, const std::byte* items, int64_t count);

}  // namespace mxpool
