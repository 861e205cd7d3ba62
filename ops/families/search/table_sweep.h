// One pass of some queries over a table on the host. Top-k and `within` differ only in their sinks.
#pragma once

#include "ops/engine/plan/planner.h"
#include "ops/families/search/table.h"
#include "ops/families/topk/product_search.h"

namespace mxpool {

class TableSweep {
 public:
  // `queries` are as in vectors.h. The table must outlive the sweep.
  TableSweep(const Table& table, const ExprPtr& queries);

  // Searching more rows than this at once gains nothing.
  int64_t most_rows() const;
  SelectGoal Goal(int64_t rows, int64_t k, Exclusions exclusions) const;
  Scratch Needs(const Axis& rows, Survey& survey) const;
  // The sink counts from the first of the rows.
  void Run(const Axis& rows, ScoreSink& sink, Workspace workspace) const {
    Run(rows, sink, workspace, nullptr);
  }

  // Whether the queries are the table's own items, and it pays to compute each pair only once.
  bool Mirrors() const;
  // Does that. `sink` has a row for every query.
  template <typename Sink>
  void RunMirrored(Sink& sink) const {
    // Each tile of rows meets itself in full, so smaller tiles waste less, but read the table more.
    const int64_t rows = std::clamp<int64_t>(table_.next_id / 12, 512, most_rows());
    const Plan plan(Context::Cpu(), {table_.next_id}, rows,
                    [&](const Region& tile, Survey& survey) { return Needs(tile[0], survey); });
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      Sink own = sink.From(tile.offset);
      const Mirror mirror{sink, tile.offset};
      Run(tile.region[0], own, workspace, &mirror);
    });
  }

 private:
  // How one segment is read.
  struct Source {
    // Whether nothing of it goes through scratch.
    bool is_in_place() const {
      return lines && (part->segment->bias == nullptr || part->segment->bias_values() != nullptr);
    }

    const Table::Part* part;
    ExprPtr rows = nullptr;  // read in blocks, unless there are lines
    std::optional<FloatLines> lines = {};
    ExprPtr distances = nullptr;  // for integers that no other kernel measures exactly
  };

  Source SourceOf(const Table::Part& part, const ExprPtr& queries) const;
  void Run(const Axis& rows, ScoreSink& sink, Workspace workspace, const Mirror* mirror) const;
  void RunSparse(const Axis& rows, ScoreSink& sink, Workspace workspace) const;
  // Calls visit(task, ids) for blocks of these columns. The tasks have no left operand.
  template <typename Visit>
  void ForEachTask(const Source& source, const Axis& columns, int64_t rows, Workspace workspace,
                   const Visit& visit) const;
  void OfferDistances(const Source& source, const Axis& rows, ScoreSink& sink,
                      Workspace workspace) const;

  const Table& table_;
  int64_t granule_;
  bool is_self_;
  ExprPtr sparse_queries_;  // set if a sparse kernel runs. They may still have to be made sparse
  ExprPtr floats_;          // otherwise, the queries as a product takes them
  ExprPtr doubles_;         // and perhaps Scoring::queries
  Scoring scoring_;
  std::vector<Source> sources_;
};

// Scratch that outlives the tiles of a plan.
class HeldScratch {
 public:
  explicit HeldScratch(Scratch room);
  Workspace& workspace() { return workspace_; }

 private:
  Allocation memory_;
  Workspace workspace_;
};

}  // namespace mxpool
