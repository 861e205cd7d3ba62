#include "ops/families/topk/topk.h"

#include <utility>
#include <vector>

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/embedding/take.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/rewrite/view.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/topk/nan_check.h"
#include "ops/families/topk/results_kernel.h"
#include "ops/families/topk/row_sorter.h"
#include "ops/families/topk/search.h"
#include "ops/families/topk/sort.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

int64_t SlotsOf(const Best& best) {
  return std::max(best.values.shape().back(), best.indices.shape().back());
}

std::optional<DType> DTypeIfWanted(const DenseArray& result) {
  return result.shape().back() > 0 ? std::optional(result.dtype()) : std::nullopt;
}

// Finds the best of some filtered rows.
class Finder {
 public:
  // `may_have_nan`, if given, is set unless the search proves that no score is NaN.
  Finder(Order order, const FilteredRows& filtered, const Best& best, bool* may_have_nan)
      : order_(order), filtered_(filtered), best_(best), may_have_nan_(may_have_nan) {
    if (filtered.columns) columns_ = filtered.columns->On(best.values.context());
  }

  // `scores` has only those rows and columns.
  void Find(const ExprPtr& scores) const {
    const int64_t k = std::min(SlotsOf(best_), scores->shape().back());
    if (k == 0) return Write(ComputeStream(scores->context()), nullptr, 0, filtered_.rows);
    int64_t first_row = 0;
    for (const ExprPtr& part : HeadsOf(scores)) {
      const Axis rows{first_row, 1, part->shape().size() / part->shape().back()};
      Route route = Route::Choose(*part, k);
      if (may_have_nan_ != nullptr && route.head.may_give_nan()) route = Route::Direct(*part, k);
      if (IsPlain(k) && RowSorter::Beats(route, k)) {
        SortRows(part, k, first_row);
      } else {
        FindAgain(part, k, rows,
                  Run(std::move(route), k, filtered_.exclusions().From(first_row), rows));
      }
      first_row += rows.count;
    }
  }

 private:
  // Whether all that is asked for is the first k of every row's columns.
  bool IsPlain(int64_t k) const {
    return k == SlotsOf(best_) && !columns_ && !filtered_.exclude && may_have_nan_ == nullptr;
  }

  void SortRows(const ExprPtr& scores, int64_t k, int64_t first_row) const {
    const RowSorter sorter(scores, k, order_, DTypeIfWanted(best_.values),
                           DTypeIfWanted(best_.indices));
    const Plan plan(scores->context(), Shape(scores->shape().begin(), scores->shape().end() - 1),
                    sorter.most_rows(),
                    [&](const Region& rows, Survey& survey) { return sorter.Needs(rows, survey); });
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      sorter.Run(tile.region, best_.values.data(), best_.indices.data(), first_row + tile.offset,
                 workspace);
    });
  }

  void Write(Stream& stream, const Entry* entries, int64_t taken, const Axis& rows) const {
    const int64_t k = SlotsOf(best_);
    ForEach(stream, rows.count * k,
            WriteBest{entries, taken, k, order_, rows, best_.values.dtype(), best_.indices.dtype(),
                      best_.values.data(), best_.indices.data(),
                      columns_ ? columns_->data_as<int64_t>() : nullptr});
  }

  // Writes the results to the rows `places`. Returns the rows whose result is in doubt.
  std::vector<int64_t> Run(Route route, int64_t k, Exclusions exclusions, Axis places) const {
    places.start += filtered_.rows.start;
    const Search search(std::move(route), k, order_);
    const Expr& source = *search.route().head.source;
    const Plan plan(source.context(), Shape(source.shape().begin(), source.shape().end() - 1),
                    search.most_rows(), [&](const Region& rows, Survey& survey) {
                      return (may_have_nan_ != nullptr ? NanCheck::Needs() : Scratch{}) +
                             search.Needs(rows, survey);
                    });
    std::vector<int64_t> doubtful;
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      std::optional<NanCheck> check;
      if (may_have_nan_ != nullptr) check.emplace(tile.size, workspace);
      const Found found = search.Run(tile.region, exclusions.From(tile.offset), workspace,
                                     check ? Search::Sink(std::ref(*check)) : nullptr);
      if (check && !check->Passed()) *may_have_nan_ = true;
      Write(workspace.stream(), found.entries, search.route().taken,
            places.Part(tile.offset, tile.size));
      for (const int64_t row : found.doubtful) doubtful.push_back(tile.offset + row);
    });
    return doubtful;
  }

  // Searches the doubtful `rows` again, with every step computed for every column. `rows` count
  // from the start of `all`, the rows that `scores` has.
  void FindAgain(const ExprPtr& scores, int64_t k, const Axis& all,
                 std::vector<int64_t> rows) const {
    if (rows.empty()) return;
    const DenseArray list = StoreVector(rows, DType::kInt64, scores->context(), "topk");
    const ExprPtr picked =
        Take("topk", Reshape(scores, {all.count, scores->shape().back()}), 0, list);
    for (int64_t& row : rows) row += all.start;
    const FilteredRows again{{}, {}, filtered_.ExcludedIn(rows)};
    Run(Route::Direct(*picked, k), k, again.exclusions(),
        {all.start, 1, list.shape()[0], list.data_as<int64_t>()});
  }

  Order order_;
  const FilteredRows& filtered_;
  std::optional<DenseArray> columns_;
  const Best& best_;
  bool* may_have_nan_;
};

void FindInto(const ExprPtr& scores, Order order, const Filter& filter, const Best& best,
              bool* may_have_nan) {
  const Shape& shape = scores->shape();
  const int64_t rows = shape.With(LastAxis(*scores), 1).size();
  const ExprPtr values = Cast(scores, ComputeType(scores->dtype()));
  scores->CheckFiles();
  ForEachFiltered(filter, rows, shape.back(), scores->context(), [&](const FilteredRows& some) {
    if (SlotsOf(best) == 0) return;
    Finder(order, some, best, may_have_nan)
        .Find(some.columns ? some.Of(Rewrite(Reshape(values, {rows, shape.back()}))) : values);
  });
  FinishExternalReads(*scores, ComputeStream(scores->context()));
}

Best FindBest(const ExprPtr& scores, int64_t k, bool ascending, const Filter& filter,
              DType index_dtype, Wanted wanted, bool* may_have_nan) {
  const auto result = [&](DType dtype, bool is_wanted) {
    return DenseArray(scores->context(), scores->shape().With(LastAxis(*scores), is_wanted ? k : 0),
                      dtype, "topk");
  };
  Best best{result(scores->dtype(), wanted != Wanted::kIndices),
            result(index_dtype, wanted != Wanted::kValues)};
  FindInto(scores, {ascending}, filter, best, may_have_nan);
  return best;
}

bool HasNan(const ExprPtr& scores) {
  const ExprPtr tests = Map(Function::kIsNan, scores);
  const ExprPtr of_rows = Reduce(Reduction::kMax, tests, {LastAxis(*tests)});
  double found = 0;
  ReadInto(Reduce(Reduction::kMax, Reshape(of_rows, {of_rows->shape().size()}), {0}),
           reinterpret_cast<std::byte*>(&found));
  return found != 0;
}

// Among doubles, a float's infinity can make way for NaN. Doubles themselves have to be sorted.
DenseArray IndicesWithNanFirst(const ExprPtr& scores, int64_t k) {
  const Context context = scores->context();
  if (scores->dtype() == DType::kFloat64) {
    const ExprPtr first =
        Take("topk", Sort(scores, true, true), LastAxis(*scores), Iota(context, k));
    return Materialize(first, context, "topk");
  }
  const ExprPtr wide = Cast(scores, DType::kFloat64);
  const ExprPtr keys = Select(Map(Function::kIsNan, wide),
                              Constant(context, {}, wide->dtype(), Number::Of(INFINITY)),
                              Map(Function::kMinimum, wide, Number::Of(DBL_MAX)));
  return TopK(keys, k, false, {}, DType::kInt64, Wanted::kIndices).indices;
}

// The elements of each row at its `columns`, which have the rank of `scores`.
ExprPtr AtColumns(const ExprPtr& scores, const ExprPtr& columns) {
  const Shape& shape = scores->shape();
  const Shape of_rows = shape.With(LastAxis(*scores), 1);
  const ExprPtr starts = Map(Function::kMultiply, Iota(scores->context(), of_rows.size()),
                             Number::Of(static_cast<double>(shape.back())));
  return Simplify(Take("topk", Reshape(scores, {shape.size()}), 0,
                       Map(Function::kAdd, Reshape(starts, of_rows), columns)));
}

}  // namespace

Best TopK(const ExprPtr& scores, int64_t k, bool ascending, const Filter& filter, DType index_dtype,
          Wanted wanted) {
  return FindBest(scores, k, ascending, filter, index_dtype, wanted, nullptr);
}

void WriteTopK(const ExprPtr& scores, Order order, const Filter& filter, const Best& best) {
  FindInto(scores, order, filter, best, nullptr);
}

Best Largest(const ExprPtr& scores, int64_t k) {
  const DType dtype = ComputeType(scores->dtype());
  bool may_have_nan = dtype == DType::kFloat64 && k > 0 && HasNan(scores);
  if (!may_have_nan) {
    Best best = FindBest(scores, k, false, {}, DType::kInt64, Wanted::kBoth,
                         dtype == DType::kFloat32 ? &may_have_nan : nullptr);
    if (!may_have_nan) return best;
  }
  const DenseArray indices = IndicesWithNanFirst(scores, k);
  return {Materialize(AtColumns(scores, Stored(indices)), scores->context(), "topk"), indices};
}

}  // namespace mxpool
