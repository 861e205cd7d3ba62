#include "ops/families/search/nearest.h"

#include <algorithm>
#include <cmath>

#include "ops/engine/read/consumers.h"
#include "ops/families/search/table_sweep.h"
#include "ops/families/topk/results_kernel.h"
#include "ops/families/topk/row_heaps.h"

namespace mxpool {
namespace {

// A search of a sample, which gives each row a bar to start from. Without one, a row takes in about
// k (1 + log(items / k)) entries, and in a sorted table it may take in all.
struct Guess {
  static std::optional<Guess> For(const Table& table, int64_t rows, int64_t k) {
    const bool is_many = k >= 64 && rows >= 8;
    const bool is_prepared = !table.parts.empty() && table.parts[0].segment->rounded;
    const bool is_brief = k < 64 && rows * table.depth < (int64_t{1} << 21) / (table.size() + 1);
    if (table.is_sparse || is_brief || table.size() < std::max<int64_t>(16384, 8 * k) ||
        (is_prepared && !is_many))
      return std::nullopt;
    const int64_t step = is_many ? 16 : 128;
    const IndexList ids(table.next_id / step, kSearchOrigin);
    // One id from each stretch, at places that follow no period of the table's.
    for (int64_t i = 0; i < ids.size(); ++i) {
      const uint64_t mixed =
          static_cast<uint64_t>(i) * static_cast<uint64_t>(i + 7) * 0x9E3779B97F4A7C15;
      ids[i] = i * step + static_cast<int64_t>(mixed >> 57) % step;
    }
    // So many of the best k are in the sample for at most one row in about 100,000.
    const double expected = static_cast<double>(k) / static_cast<double>(step);
    const auto rank = static_cast<int64_t>(expected + 4.5 * std::sqrt(expected) + 4);
    return Guess{table.Only(ids, false), std::min(rank, k)};
  }

  Table sample;
  int64_t rank;  // the bar is this entry of the sample's, counted from 1
};

class Finder {
 public:
  // `table` and `queries` have only the filtered columns and rows.
  Finder(const Table& table, const FilteredRows& filtered, const Best& best)
      : table_(table),
        filtered_(filtered),
        best_(best),
        k_(std::min(best.values.shape()[1], table.size())) {}

  void Find(const ExprPtr& queries) const {
    if (k_ == 0) return Write(nullptr, filtered_.rows);
    const TableSweep sweep(table_, queries);
    const int64_t rows = filtered_.rows.count;
    if (sweep.Mirrors() && FindMirrored(sweep)) return;
    const std::vector<int64_t> misled =
        Run(sweep, queries, filtered_.exclusions(), filtered_.rows, Guess::For(table_, rows, k_));
    if (misled.empty()) return;
    const IndexList list(StoreVector(misled, DType::kInt64, Context::Cpu(), kSearchOrigin));
    const FilteredRows again{{}, {}, filtered_.ExcludedIn(misled)};
    const ExprPtr own = RowsOf(queries, list);
    Run(TableSweep(table_, own), own, again.exclusions(),
        {filtered_.rows.start, 1, list.size(), list.begin()}, {});
  }

 private:
  // This holds the heaps of all rows at once. Returns false if those are too large.
  bool FindMirrored(const TableSweep& sweep) const {
    const SelectGoal goal = sweep.Goal(filtered_.rows.count, k_, filtered_.exclusions());
    const Scratch needs = RowHeaps::Needs(goal);
    if (k_ > 128 || needs.local > Pool::Get(Context::Cpu()).room() / 2) return false;
    HeldScratch held(needs);
    RowHeaps heaps(goal, held.workspace());
    sweep.RunMirrored(heaps);
    Write(heaps.Sort(goal.rows), filtered_.rows);
    return true;
  }

  // Writes to the rows `places`. Returns the rows that the guess left with too few entries.
  std::vector<int64_t> Run(const TableSweep& sweep, const ExprPtr& queries, Exclusions exclusions,
                           const Axis& places, const std::optional<Guess>& guess) const {
    std::optional<TableSweep> trial;
    if (guess) trial.emplace(guess->sample, queries);
    // Long lists are only appended to, so they need not fit the cache, as a plan's scratch does.
    const size_t room = std::min(Pool::Get(Context::Cpu()).room() / 4, Plan::kGpuScratch);
    const auto fitting = static_cast<int64_t>(room / RowHeaps::Needs(sweep.Goal(1, k_, {})).local);
    const int64_t most_rows =
        std::clamp<int64_t>(fitting, 1, std::min(places.count, sweep.most_rows()));
    HeldScratch lists(RowHeaps::Needs(sweep.Goal(most_rows, k_, {})));
    const Plan plan(
        Context::Cpu(), {places.count}, most_rows, [&](const Region& tile, Survey& survey) {
          const Scratch needs = sweep.Needs(tile[0], survey);
          if (!trial) return needs;
          return needs.Max(RowHeaps::Needs(trial->Goal(tile[0].count, guess->rank, {})) +
                           trial->Needs(tile[0], survey));
        });
    std::vector<int64_t> misled;
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      const Exclusions own = exclusions.From(tile.offset);
      Workspace held = lists.workspace();
      RowHeaps heaps(sweep.Goal(tile.size, k_, own), held);
      std::vector<int64_t> guessed;
      if (trial) {
        Workspace rest = workspace;
        RowHeaps sampled(trial->Goal(tile.size, guess->rank, own), rest);
        trial->Run(tile.region[0], sampled, rest);
        const Entry* best = sampled.Sort(tile.size);
        for (int64_t row = 0; row < tile.size; ++row) {
          const Entry& last = best[(row + 1) * guess->rank - 1];
          if (last.is_empty()) continue;
          heaps.StartAt(row, heaps.order().BarAt(heaps.order().ValueOf<double>(last)));
          guessed.push_back(row);
        }
      }
      sweep.Run(tile.region[0], heaps, workspace);
      for (const int64_t row : guessed) {
        if (!heaps.IsFull(row)) misled.push_back(tile.offset + row);
      }
      Write(heaps.Sort(tile.size), places.Part(tile.offset, tile.size));
    });
    return misled;
  }

  void Write(const Entry* entries, const Axis& rows) const {
    const int64_t k = best_.values.shape()[1];
    ForEachOnCpu(rows.count * k,
                 WriteBest{entries, k_, k, table_.order(), rows, best_.values.dtype(),
                           DType::kInt64, best_.values.data(), best_.indices.data(),
                           filtered_.columns ? filtered_.columns->begin() : nullptr},
                 4);
  }

  const Table& table_;
  const FilteredRows& filtered_;
  const Best& best_;
  int64_t k_;
};

}  // namespace

Best Nearest(const Table& table, const ExprPtr& queries, int64_t k, const Filter& filter,
             DType dtype) {
  const Context context = queries->context().is_gpu() ? queries->context() : Context::Cpu();
  const int64_t rows = queries->shape()[0];
  Best best{{context, {rows, k}, dtype, kSearchOrigin},
            {context, {rows, k}, DType::kInt64, kSearchOrigin}};
  if (context.is_gpu()) {
    const ItemSegment& items = *table.parts.at(0).segment;
    WriteTopK(ScoresOf(queries, items.rows, table.metric, items.bias), table.order(), filter, best);
    return best;
  }
  ForEachFiltered(filter, rows, table.next_id, context, [&](const FilteredRows& some) {
    Finder(some.columns ? table.Only(*some.columns, true) : table, some, best)
        .Find(RowsOf(queries, some.rows));
  });
  return best;
}

}  // namespace mxpool
