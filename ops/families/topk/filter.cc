#include "ops/families/topk/filter.h"

#include <algorithm>
#include <numeric>

#include "ops/engine/plan/interrupt.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/slice.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/mask.h"

namespace mxpool {
namespace {

constexpr const char* kFilterOrigin = "include and exclude";
// Rows share the union of their lists up to this many scores.
constexpr int64_t kMostSharedScores = 1 << 14;

std::optional<NDArray> CheckedList(const char* name, const std::optional<NDArray>& list,
                                   int64_t rows, int64_t columns, Context context) {
  if (!list) return std::nullopt;
  if (list->stype() != StorageType::kCsr)
    throw InvalidArgument(StrCat(name, " must be a csr array, not a ", list->stype(), " one"));
  const Shape& shape = list->shape();
  if ((shape[0] != rows && shape[0] != 1) || shape[1] > columns) {
    throw InvalidArgument(StrCat(name, " has shape ", shape, ", but the scores have ", rows,
                                 " rows of ", columns, " columns"));
  }
  if (list->context().SameDevice(context)) return NDArray(list->Snapshot(), StorageType::kCsr);
  return ToSparse(*list, StorageType::kCsr, list->dtype(), context);
}

Exclusions ViewOf(const std::optional<NDArray>& list) {
  if (!list) return {};
  const CsrArray parts = CsrParts(*list);
  return {parts.indptr.data_as<int64_t>(), parts.indices.data_as<int64_t>(),
          list->shape()[0] == 1 ? 0 : 1};
}

// What each of `rows` rows leaves out of `columns`, which hold all that the rows allow.
NDArray LeftOut(const IndexList& columns, int64_t rows, Exclusions allowed, Exclusions excluded,
                Context context) {
  const bool lists_differ = allowed.step != 0 && rows > 1;
  if (!lists_differ && (excluded.indptr == nullptr || excluded.step == 0)) rows = 1;
  const int64_t listed =
      excluded.indptr != nullptr ? excluded.End(rows - 1) - excluded.Begin(0) : 0;
  const IndexList places(lists_differ ? rows * columns.size() : listed, kFilterOrigin);
  const IndexList starts(rows + 1, kFilterOrigin);
  int64_t count = starts[0] = 0;
  for (int64_t row = 0; row < rows; starts[++row] = count) {
    if (lists_differ) {
      for (int64_t place = 0, at = allowed.Begin(row); place < columns.size(); ++place) {
        const bool is_allowed = at < allowed.End(row) && allowed.indices[at] == columns[place];
        at += is_allowed ? 1 : 0;
        if (!is_allowed || excluded.Has(row, columns[place])) places[count++] = place;
      }
    } else if (listed > 0) {
      for (int64_t at = excluded.Begin(row); at < excluded.End(row); ++at) {
        const int64_t place =
            LowerBound(columns.begin(), int64_t{0}, columns.size(), excluded.indices[at]);
        if (place < columns.size() && columns[place] == excluded.indices[at])
          places[count++] = place;
      }
    }
  }
  return CsrMask({rows, columns.size()}, places.First(count), starts, DType::kBool, context);
}

}  // namespace

ExprPtr FilteredRows::Of(const ExprPtr& scores) const {
  const ExprPtr own = rows.Covers(scores->shape()[0])
                          ? scores
                          : Slice(scores, {rows, Axis::Whole(scores->shape()[1])});
  return columns ? Take("include", own, 1, columns->On(scores->context())) : own;
}

std::optional<NDArray> FilteredRows::ExcludedIn(const std::vector<int64_t>& places) const {
  return exclude && exclude->shape()[0] != 1 ? CsrRows(*exclude, places) : exclude;
}

Exclusions FilteredRows::exclusions() const { return ViewOf(exclude); }

void ForEachFiltered(const Filter& filter, int64_t rows, int64_t columns, Context context,
                     const std::function<void(const FilteredRows&)>& visit) {
  const Context host = Context::Cpu();
  const auto include = CheckedList("include", filter.include, rows, columns, host);
  const auto exclude =
      CheckedList("exclude", filter.exclude, rows, columns, include ? host : context);
  if (rows == 0) return;
  if (!include) return visit({Axis::Whole(rows), std::nullopt, exclude});
  const DenseArray indices = CsrParts(*include).indices;
  const Exclusions excluded = ViewOf(exclude);
  const Exclusions lists = ViewOf(include);
  for (int64_t first = 0, count = 0; first < rows; first += count) {
    CheckInterrupt();
    const Exclusions allowed = lists.From(first);
    const auto listed = [&](int64_t some) { return allowed.End(some - 1) - allowed.Begin(0); };
    count = allowed.step == 0 ? rows : 1;
    while (first + count < rows && (count + 1) * listed(count + 1) <= kMostSharedScores) ++count;
    IndexList own(indices.View(allowed.Begin(0), {listed(count)}));
    if (allowed.step != 0 && count > 1) own = Distinct(own, kFilterOrigin);
    visit({{first, 1, count}, own, LeftOut(own, count, allowed, excluded.From(first), context)});
  }
}

NDArray DiagonalList(int64_t rows, int64_t columns) {
  const IndexList places(std::min(rows, columns), kFilterOrigin);
  const IndexList starts(rows + 1, kFilterOrigin);
  std::iota(places.begin(), places.end(), 0);
  for (int64_t row = 0; row <= rows; ++row) starts[row] = std::min(row, columns);
  return CsrMask({rows, columns}, places, starts, DType::kBool, Context::Cpu());
}

}  // namespace mxpool
