#include <mutex>

#include "mxpool/search.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/search/index_file.h"
#include "ops/families/search/index_writes.h"
#include "ops/families/search/nearest.h"
#include "ops/families/search/within.h"
#include "storage/base/fork.h"

namespace mxpool::search {
namespace {

// Guards only the pointer to an index's latest version.
std::mutex publishing;
const bool kForkHandler =
    OnFork({[] { publishing.lock(); }, [] { publishing.unlock(); }, [] { publishing.unlock(); }});

int64_t DepthOf(const char* what, const nd::Array& vectors) {
  if (vectors->shape().rank() != 2 || vectors->shape()[1] == 0)
    throw InvalidArgument(
        StrCat(what, " must have a vector in each row, not shape ", vectors->shape()));
  return vectors->shape()[1];
}

ExprPtr Checked(const char* what, const nd::Array& vectors, int64_t depth, Metric metric,
                Context context = Context::Cpu()) {
  if (DepthOf(what, vectors) != depth)
    throw InvalidArgument(
        StrCat(what, " have ", vectors->shape()[1], " values each, but items have ", depth));
  return VectorsOf(vectors, metric, context);
}

ExprPtr BiasOf(const nd::MaybeArray& bias, int64_t count, Context context = Context::Cpu()) {
  if (!bias) return nullptr;
  if ((*bias)->shape() != Shape{count})
    throw InvalidArgument(
        StrCat("bias must have shape ", Shape{count}, ", not ", (*bias)->shape()));
  return ReadableOn(Cast((*bias)->Snapshot(), DType::kFloat32), context);
}

IndexList IdsOf(const nd::Array& ids) {
  if (ids->shape().rank() != 1 || IsFloat(ids.dtype()))
    throw InvalidArgument(
        StrCat("ids must be a vector of integers, not ", ids.dtype(), " of shape ", ids->shape()));
  return IndexList(Materialize(Cast(ids->Snapshot(), DType::kInt64), Context::Cpu(), "ids"));
}

bool IsWide(const nd::Array& items) { return FloatFor(items.dtype()) == DType::kFloat64; }

bool AreSame(const Expr& a, const Expr& b) {
  return &a == &b || (a.shape() == b.shape() && a.dtype() == b.dtype() &&
                      a.AllInPlace() != nullptr && a.AllInPlace() == b.AllInPlace());
}

// A search's table and its queries.
struct Sides {
  static Sides OfScan(const nd::Array& queries, const nd::Array& items, const Scores& scores) {
    const int64_t depth = DepthOf("items", items);
    const bool on_gpu =
        items.context().is_gpu() && items.stype() != StorageType::kCsr && items->shape()[0] > 0;
    const Context context = on_gpu ? items.context() : Context::Cpu();
    const ExprPtr rows = VectorsOf(items, scores.metric, context);
    Table table = Table::Of(rows, BiasOf(scores.bias, items->shape()[0], context), scores.metric);
    table.is_wide = IsWide(items);
    return {std::make_shared<const Table>(std::move(table)),
            AreSame(*queries->Snapshot(), *items->Snapshot())
                ? rows
                : Checked("queries", queries, depth, scores.metric, context)};
  }

  static Sides OfIndex(const nd::Array& queries, const std::shared_ptr<const Table>& table) {
    return {table, Checked("queries", queries, table->depth, table->metric)};
  }

  template <typename Search>
  auto Run(const Request& request, const Search& search) const {
    if (request.dtype != DType::kFloat32 && request.dtype != table->score_dtype()) {
      throw InvalidArgument(
          StrCat("dtype is ", request.dtype, ", but must be float32",
                 table->metric == Metric::kL2 ? " or float64" : " under any metric but l2"));
    }
    table->CheckFiles();
    queries->CheckFiles();
    auto result = search(Filter{request.exclude, request.include});
    table->CheckFiles();
    queries->CheckFiles();
    return result;
  }

  nd::Selected TopK(int64_t k, const Request& request) const {
    if (k < 1) throw InvalidArgument(StrCat("k is ", k, ", but must be at least 1"));
    const Best best = Run(request, [&](const Filter& filter) {
      return Nearest(*table, queries, k, filter, request.dtype);
    });
    return {NDArray(best.values), NDArray(best.indices)};
  }

  nd::Array Within(const nd::Array& thresholds, const Request& request) const {
    const Shape& shape = thresholds->shape();
    const int64_t rows = queries->shape()[0];
    if (shape.size() != 1 && shape != Shape{rows} && shape != Shape{rows, 1})
      throw InvalidArgument(StrCat("the threshold must be a number, or one for each of ", rows,
                                   " queries, not of shape ", shape));
    return Run(request, [&](const Filter& filter) {
      return mxpool::Within(*table, queries, thresholds->Snapshot(), filter, request.dtype);
    });
  }

  std::shared_ptr<const Table> table;
  ExprPtr queries;
};

Table Indexed(const nd::Array& items, const Scores& scores, std::optional<bool> copies) {
  const int64_t depth = DepthOf("items", items);
  const ExprPtr rows = VectorsOf(items, scores.metric, Context::Cpu());
  return WithAdded({scores.metric, depth, IsSparse(*rows), 0, IsWide(items)}, rows,
                   BiasOf(scores.bias, items->shape()[0]), copies.value_or(rows->bulk().external));
}

}  // namespace

nd::Array Self(int64_t queries, int64_t items) { return DiagonalList(queries, items); }

nd::Selected TopK(const nd::Array& queries, const nd::Array& items, int64_t k, const Scores& scores,
                  const Request& request) {
  return Sides::OfScan(queries, items, scores).TopK(k, request);
}

nd::Array Within(const nd::Array& queries, const nd::Array& items, const nd::Array& thresholds,
                 const Scores& scores, const Request& request) {
  return Sides::OfScan(queries, items, scores).Within(thresholds, request);
}

Index::Index(Table table) : latest_(std::make_shared<const Table>(std::move(table))) {}

Index::Index(const nd::Array& items, const Scores& scores, std::optional<bool> copies)
    : Index(Indexed(items, scores, copies)) {}

Index Index::Load(const std::string& path, std::optional<bool> maps) {
  return Index(LoadIndex(path, maps));
}
void Index::Save(const std::string& path) const { SaveIndex(*table(), path); }

std::shared_ptr<const Table> Index::table() const {
  const std::lock_guard lock(publishing);
  return latest_;
}

Metric Index::metric() const { return table()->metric; }
int64_t Index::depth() const { return table()->depth; }
int64_t Index::size() const { return table()->size(); }
int64_t Index::next_id() const { return table()->next_id; }

nd::Selected Index::TopK(const nd::Array& queries, int64_t k, const Request& request) const {
  return Sides::OfIndex(queries, table()).TopK(k, request);
}

nd::Array Index::Within(const nd::Array& queries, const nd::Array& thresholds,
                        const Request& request) const {
  return Sides::OfIndex(queries, table()).Within(thresholds, request);
}

// Each step of tidying is a version of its own, so that it frees its segments before the next.
void Index::Publish(Table next) {
  try {
    for (std::optional<Table> table = std::move(next); table; table = Tidied(*latest_)) {
      auto other = std::make_shared<const Table>(std::move(*table));
      const std::lock_guard lock(publishing);
      latest_.swap(other);
    }
  } catch (const Error&) {
    return;  // the write stands, and the next one tidies again
  }
}

int64_t Index::Add(const nd::Array& items, const nd::MaybeArray& bias) {
  const ExprPtr rows = Checked("rows", items, depth(), metric());
  const int64_t first = next_id();
  Publish(WithAdded(*latest_, rows, BiasOf(bias, rows->shape()[0]), rows->bulk().external));
  return first;
}

void Index::Update(const nd::Array& ids, const nd::Array& items, const nd::MaybeArray& bias) {
  const IndexList list = IdsOf(ids);
  const ExprPtr rows = Checked("rows", items, depth(), metric());
  if (list.size() != rows->shape()[0])
    throw InvalidArgument(
        StrCat("there are ", list.size(), " ids, but ", rows->shape()[0], " rows"));
  Publish(WithUpdated(*latest_, list, rows, BiasOf(bias, list.size())));
}

void Index::Remove(const nd::Array& ids) { Publish(WithRemoved(*latest_, IdsOf(ids))); }

}  // namespace mxpool::search
