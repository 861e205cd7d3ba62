#include "ops/families/topk/topk.h"

#include <utility>
#include <vector>

#include "ops/engine/read/consumers.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/take.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/topk/exclusions.h"
#include "ops/families/topk/results_kernel.h"
#include "ops/families/topk/search.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

class Finder {
 public:
  Finder(int64_t k, Order order, const std::optional<NDArray>& exclude, const Best& best)
      : k_(k), order_(order), exclude_(exclude), best_(best) {}

  void Find(const ExprPtr& scores) const {
    int64_t first_row = 0;
    for (const ExprPtr& part : HeadsOf(scores)) {
      const Axis rows{first_row, 1, part->shape().size() / part->shape().back()};
      FindAgain(part, rows, Run(Route::Choose(*part, k_), ViewOf(exclude_).From(first_row), rows));
      first_row += rows.count;
    }
  }

 private:
  // Writes the results to the output's rows `places`. Returns the rows whose result is in doubt.
  std::vector<int64_t> Run(Route route, Exclusions exclusions, const Axis& places) const {
    const Search search(std::move(route), k_, order_);
    const Expr& source = *search.route().head.source;
    const Plan plan(source.context(), Shape(source.shape().begin(), source.shape().end() - 1),
                    search.most_rows(),
                    [&](const Region& rows, Survey& survey) { return search.Needs(rows, survey); });
    std::vector<int64_t> doubtful;
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      const Found found = search.Run(tile.region, exclusions.From(tile.offset), workspace);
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
};

}  // namespace

Best TopK(const ExprPtr& scores, int64_t k, bool ascending, const std::optional<NDArray>& exclude,
          DType index_dtype) {
  const std::optional<NDArray> excluded = ExclusionsFor(*scores, exclude);
  const Shape shape = scores->shape().With(scores->shape().rank() - 1, k);
  const Context context = scores->context();
  Best best{{context, shape, scores->dtype(), "topk"}, {context, shape, index_dtype, "topk"}};
  if (shape.size() == 0) return best;
  scores->CheckFiles();
  Finder(k, {ascending}, excluded, best).Find(Cast(scores, ComputeType(scores->dtype())));
  FinishExternalReads(*scores, ComputeStream(context));
  return best;
}

}  // namespace mxpool
