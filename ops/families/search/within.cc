#include "ops/families/search/within.h"

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <mutex>

#include "mxpool/search.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/search/pairs.h"
#include "ops/families/search/table_sweep.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sweep/sweep.h"
#include "ops/families/topk/collector.h"
#include "storage/base/byte_size.h"
#include "storage/base/spinning_mutex.h"

namespace mxpool {
namespace {

// Each query's bar. One that is `in_floats` is passed by any score that rounds to its threshold.
class Bars {
 public:
  Bars(const ExprPtr& thresholds, Order order, bool in_floats, DType scores)
      : values_(Materialize(Cast(thresholds, DType::kFloat64), Context::Cpu(), "thresholds")),
        order_(order) {
    for (int64_t i = 0; i < values_.shape().size(); ++i) {
      double& value = values_.data_as<double>()[i];
      if (IsNan(value)) throw InvalidArgument("a threshold is NaN");
      const auto rounded = static_cast<float>(value);
      if (scores == DType::kFloat32) {
        value = rounded;
      } else if (in_floats && rounded != 0 && std::fabs(rounded) < FLT_MAX) {
        const double halfway =
            (static_cast<double>(rounded) + std::nextafter(rounded, INFINITY)) / 2;
        value =
            static_cast<float>(halfway) == rounded ? halfway : std::nextafter(halfway, -INFINITY);
      }
    }
  }

  bool is_one() const { return values_.shape().size() == 1; }
  Entry operator[](int64_t row) const {
    return order_.BarAt(values_.data_as<double>()[is_one() ? 0 : row]);
  }

 private:
  DenseArray values_;
  Order order_;
};

// Passes on the pairs of some filtered rows.
class PairSink final : public ScoreSink {
 public:
  PairSink(const SelectGoal& goal, const Bars& bars, const FilteredRows& filtered, Pairs& pairs,
           SpinningMutex& mutex, Workspace& workspace)
      : ScoreSink(goal, workspace),
        bars_(bars),
        first_row_(filtered.rows.start),
        columns_(filtered.columns ? filtered.columns->begin() : nullptr),
        pairs_(pairs),
        mutex_(mutex) {
    for (int64_t row = 0; row < goal.rows; ++row) NoteBar(row, BarOf(row));
  }

  PairSink From(int64_t first) const {
    PairSink later = *this;
    later.SkipRows(first);
    later.first_row_ += first;
    return later;
  }

 private:
  Entry BarOf(int64_t row) const { return std::min(bars_[first_row_ + row], pairs_.bar()); }

  Entry Accept(int64_t row, const Entry* entries, int count) override {
    const std::lock_guard lock(mutex_);
    const Entry bar = BarOf(row);
    for (const Entry* entry = entries; entry != entries + count; ++entry) {
      if (!(*entry < bar) || Excludes(row, *entry)) continue;
      pairs_.Take(first_row_ + row, columns_ != nullptr ? columns_[entry->index()] : entry->index(),
                  order().ValueOf<double>(*entry));
    }
    return bar;
  }

  const Bars& bars_;
  int64_t first_row_;
  const int64_t* columns_;
  Pairs& pairs_;
  SpinningMutex& mutex_;
};

void SweepOnHost(const Table& table, const ExprPtr& queries, PairSink& sink) {
  const TableSweep sweep(table, queries);
  if (sweep.Mirrors()) return sweep.RunMirrored(sink);
  const Plan plan(Context::Cpu(), {queries->shape()[0]}, sweep.most_rows(),
                  [&](const Region& tile, Survey& survey) { return sweep.Needs(tile[0], survey); });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    PairSink own = sink.From(tile.offset);
    sweep.Run(tile.region[0], own, workspace);
  });
}

void SweepOnGpu(const Expr& scores, PairSink& sink) {
  if constexpr (kWithCuda) {
    constexpr int64_t kMostRows = 4096;
    const bool fuses = FusedProduct::Suits(scores);
    Sweep sweep(scores, 1, kSoftmaxBlock);
    sweep.Limit(int64_t{1} << (34 - BitWidth(std::min(scores.shape()[0], kMostRows))));
    if (fuses) sweep.Fuse(Axis::Whole(sweep.length()));
    const auto goal = [&](int64_t rows, int64_t block) {
      return SelectGoal{rows,
                        sweep.length(),
                        0,
                        sink.order(),
                        {},
                        fuses ? scores.input(0).shape()[1] : 0,
                        scores.dtype(),
                        block};
    };
    const Plan plan(scores.context(), {scores.shape()[0]}, kMostRows,
                    [&](const Region& tile, Survey& survey) {
                      return GpuCollectorNeeds(ComputeStream(scores.context()),
                                               goal(tile[0].count, sweep.Block(survey))) +
                             sweep.Needs({tile[0], {}}, survey);
                    });
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      PairSink own = sink.From(tile.offset);
      const auto collector =
          MakeGpuCollector(goal(tile.size, sweep.Block(workspace)), own, workspace);
      sweep.Run({tile.region[0], {}}, workspace, [&](const Piece& piece, Workspace /*room*/) {
        if (piece.product != nullptr) return collector->Offer(*piece.product, piece.first, nullptr);
        collector->Offer({scores.dtype(), piece.values, piece.count, piece.first, piece.count});
      });
    });
  }
}

std::string Shortest(float value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

class PairSearch {
 public:
  PairSearch(const Table& table, const ExprPtr& queries, const Bars& bars, const Filter& filter,
             DType dtype)
      : table_(table),
        queries_(queries),
        bars_(bars),
        filter_(filter),
        dtype_(dtype),
        shape_{queries->shape()[0], table.next_id} {}

  // Usually one sweep keeps the pairs, and they are then put in order. Without room for both forms,
  // they are counted first.
  CsrArray Run() const {
    std::optional<KeptPairs> kept(std::in_place, shape_[0], shape_[1]);
    if (Keep(*kept)) {
      if (kept->total() <= MostPairs()) {
        CsrPairs result(shape_, dtype_, kept->counts());
        kept->Replay(result);
        return result.Finish();
      }
      kept->Forget();
      if (kept->total() <= MostPairs()) return Fill(kept->counts());
    }
    kept.reset();
    return Fill(Census());
  }

 private:
  size_t PairBytes() const { return sizeof(int64_t) + SizeOf(dtype_); }

  // How many the pool has room for, besides a sweep's scratch.
  int64_t MostPairs() const {
    const size_t room = Pool::Get(Context::Cpu()).room();
    const size_t scratch =
        std::min(room / 4, 2 * Plan::kHostScratch) + room / 32 + ScoreSink::Needs(shape_[0]).local;
    return static_cast<int64_t>(SaturatingSub(room, scratch + (shape_[0] + 1) * sizeof(int64_t)) /
                                PairBytes());
  }

  bool Keep(KeptPairs& kept) const {
    try {
      Feed(kept);
      return true;
    } catch (const KeptPairs::Full&) {
      return false;
    } catch (const OutOfMemory&) {  // the pairs may have left the sweep no scratch
      return false;
    }
  }

  CsrArray Fill(const IndexList& counts) const {
    CsrPairs result(shape_, dtype_, counts);
    Feed(result);
    return result.Finish();
  }

  // Returns each row's count, or refuses a result that does not fit.
  IndexList Census() const {
    const int64_t most = MostPairs();
    PairCensus census(shape_[0], std::min(most, shape_.size()), table_.order());
    Feed(census);
    if (census.total() <= most) return census.counts();
    throw Refusal(census, most);
  }

  search::TooManyPairs Refusal(PairCensus& census, int64_t most) const {
    const auto [cutoff, best] = census.Finish();
    const bool is_distance = table_.metric == Metric::kL2;
    const float fitting =
        std::nextafter(static_cast<float>(cutoff), is_distance ? -INFINITY : INFINITY);
    std::string remedy = StrCat("A threshold of ", Shortest(fitting), " would fit",
                                bars_.is_one() ? ""
                                : is_distance  ? ", in place of any higher one"
                                               : ", in place of any lower one",
                                ". Use that, search");
    if (cutoff == best) {
      remedy = StrCat("No threshold helps, since more than that have the best score, ",
                      Shortest(static_cast<float>(best)), ". Search");
    }
    const PoolStats stats = Pool::Get(Context::Cpu()).stats();
    const std::string message = StrCat(
        "within: ", census.total(), " pairs so far pass the threshold, and the host's budget of ",
        FormatBytes(stats.budget), " has room for ", most, ". ", remedy,
        " fewer queries at a time, or raise the budget");
    return {{message, census.total() * PairBytes(), stats.budget, stats.in_use},
            cutoff != best ? std::optional<double>(fitting) : std::nullopt};
  }

  void Feed(Pairs& pairs) const {
    const Context host = Context::Cpu();
    SpinningMutex mutex;
    ForEachFiltered(filter_, shape_[0], shape_[1], host, [&](const FilteredRows& some) {
      if (table_.size() == 0 || (some.columns && some.columns->size() == 0)) return;
      HeldScratch held(ScoreSink::Needs(some.rows.count));
      const SelectGoal goal{some.rows.count,     0, 0, table_.order(), some.exclusions(), 0,
                            table_.score_dtype()};
      PairSink sink(goal, bars_, some, pairs, mutex, held.workspace());
      if (!queries_->context().is_gpu())
        return SweepOnHost(some.columns ? table_.Only(*some.columns, true) : table_,
                           RowsOf(queries_, some.rows), sink);
      const ItemSegment& items = *table_.parts[0].segment;
      SweepOnGpu(*Rewrite(some.Of(ScoresOf(queries_, items.rows, table_.metric, items.bias))),
                 sink);
    });
  }

  const Table& table_;
  const ExprPtr& queries_;
  const Bars& bars_;
  const Filter& filter_;
  DType dtype_;
  Shape shape_;
};

}  // namespace

NDArray Within(const Table& table, const ExprPtr& queries, const ExprPtr& thresholds,
               const Filter& filter, DType dtype) {
  const bool in_floats =
      dtype == DType::kFloat32 && (!table.is_wide || thresholds->dtype() == DType::kFloat32);
  const Bars bars(thresholds, table.order(), in_floats, table.score_dtype());
  return CsrOf(PairSearch(table, queries, bars, filter, dtype).Run());
}

}  // namespace mxpool
