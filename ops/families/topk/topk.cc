#include "ops/families/topk/topk.h"

#include <utility>
#include <vector>

#include "ops/engine/read/consumers.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/embedding/take.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/rewrite/view.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/topk/exclusions.h"
#include "ops/families/topk/nan_check.h"
#include "ops/families/topk/results_kernel.h"
#include "ops/families/topk/search.h"
#include "ops/families/topk/sort.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

class Finder {
 public:
  // `may_have_nan`, if given, is set unless the search proves that no score is NaN.
  Finder(int64_t k, Order order, const std::optional<NDArray>& exclude, const Best& best,
         bool* may_have_nan)
      : k_(k), order_(order), exclude_(exclude), best_(best), may_have_nan_(may_have_nan) {}

  void Find(const ExprPtr& scores) const {
    int64_t first_row = 0;
    for (const ExprPtr& part : HeadsOf(scores)) {
      const Axis rows{first_row, 1, part->shape().size() / part->shape().back()};
      Route route = Route::Choose(*part, k_);
      if (may_have_nan_ != nullptr && route.head.may_give_nan()) route = Route::Direct(*part, k_);
      FindAgain(part, rows, Run(std::move(route), ViewOf(exclude_).From(first_row), rows));
      first_row += rows.count;
    }
  }

 private:
  // Writes the results to the output's rows `places`. Returns the rows whose result is in doubt.
  std::vector<int64_t> Run(Route route, Exclusions exclusions, const Axis& places) const {
    const Search search(std::move(route), k_, order_);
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
      ForEach(workspace.stream(), tile.size * k_,
              WriteBest{found.entries, search.route().taken, k_, order_,
                        places.Part(tile.offset, tile.size), best_.values.dtype(),
                        best_.indices.dtype(), best_.values.data(), best_.indices.data()});
      for (const int64_t row : found.doubtful) doubtful.push_back(tile.offset + row);
    });
    return doubtful;
  }

  // Searches the doubtful `rows` again, with every step computed for every column. `rows` count
  // from the start of `all`, the output's rows for `scores`.
  void FindAgain(const ExprPtr& scores, const Axis& all, std::vector<int64_t> rows) const {
    if (rows.empty()) return;
    const DenseArray list = StoreVector(rows, DType::kInt64, scores->context(), "topk");
    const ExprPtr picked =
        Take("topk", Reshape(scores, {all.count, scores->shape().back()}), 0, list);
    for (int64_t& row : rows) row += all.start;
    const std::optional<NDArray> exclude =
        exclude_ ? std::optional(CsrRows(*exclude_, rows)) : std::nullopt;
    Run(Route::Direct(*picked, k_), ViewOf(exclude),
        {all.start, 1, list.shape()[0], list.data_as<int64_t>()});
  }

  int64_t k_;
  Order order_;
  const std::optional<NDArray>& exclude_;
  const Best& best_;
  bool* may_have_nan_;
};

Best FindBest(const ExprPtr& scores, int64_t k, bool ascending,
              const std::optional<NDArray>& exclude, DType index_dtype, bool* may_have_nan) {
  const std::optional<NDArray> excluded = ExclusionsFor(*scores, exclude);
  const Shape shape = scores->shape().With(scores->shape().rank() - 1, k);
  const Context context = scores->context();
  Best best{{context, shape, scores->dtype(), "topk"}, {context, shape, index_dtype, "topk"}};
  if (shape.size() == 0) return best;
  scores->CheckFiles();
  Finder(k, {ascending}, excluded, best, may_have_nan)
      .Find(Cast(scores, ComputeType(scores->dtype())));
  FinishExternalReads(*scores, ComputeStream(context));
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
  return TopK(keys, k, false, {}, DType::kInt64).indices;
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

Best TopK(const ExprPtr& scores, int64_t k, bool ascending, const std::optional<NDArray>& exclude,
          DType index_dtype) {
  return FindBest(scores, k, ascending, exclude, index_dtype, nullptr);
}

Best Largest(const ExprPtr& scores, int64_t k) {
  const DType dtype = ComputeType(scores->dtype());
  bool may_have_nan = dtype == DType::kFloat64 && k > 0 && HasNan(scores);
  if (!may_have_nan) {
    Best best = FindBest(scores, k, false, {}, DType::kInt64,
                         dtype == DType::kFloat32 ? &may_have_nan : nullptr);
    if (!may_have_nan) return best;
  }
  const DenseArray indices = IndicesWithNanFirst(scores, k);
  return {Materialize(AtColumns(scores, Stored(indices)), scores->context(), "topk"), indices};
}

}  // namespace mxpool
