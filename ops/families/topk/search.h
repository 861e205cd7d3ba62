// One sweep over some rows of a head, for the best k of each.
#pragma once

#include <functional>
#include <vector>

#include "ops/families/rewrite/head.h"
#include "ops/families/sweep/sweep.h"
#include "ops/families/topk/selector.h"

namespace mxpool {

// How a head's best scores are found.
struct Route {
  // The route to the best k of each row. `scores` has been through Rewrite, and must outlive the
  // route.
  static Route Choose(const Expr& scores, int64_t k);
  // A route that computes every step for every column, and so leaves no row in doubt.
  static Route Direct(const Expr& scores, int64_t k);

  Head head;      // its steps are applied only to the source's best entries
  int64_t taken;  // how many entries are taken from each row of the source
  bool fuses;     // the source is a product whose results never reach memory
};

struct Found {
  const Entry* entries;  // Route::taken for each row, on the device; the best k come first
  // Rows, counted from the first, in which a column that was not taken might be among the best k
  // after the steps. Their entries mean nothing.
  std::vector<int64_t> doubtful;
};

class Search {
 public:
  using Sink = std::function<void(const Piece&, Workspace)>;

  Search(Route route, int64_t k, Order order);

  const Route& route() const { return route_; }
  // Searching more rows than this at once gains nothing.
  int64_t most_rows() const;

  // `rows` has all axes but the last.
  Scratch Needs(const Region& rows, Survey& survey) const;
  // The entries are taken from `workspace`. `also`, if given, is one more sink of the sweep.
  Found Run(const Region& rows, Exclusions exclusions, Workspace& workspace,
            const Sink& also = nullptr) const;

 private:
  const Expr& source() const { return *route_.head.source; }
  SelectGoal Goal(int64_t rows, int64_t block, Exclusions exclusions) const;

  Route route_;
  int64_t k_;
  Order order_;
  Sweep sweep_;
};

}  // namespace mxpool
