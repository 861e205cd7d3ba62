#include "ops/families/sparse/csr.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/read/tile_reader.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/sparse/csr_expr.h"

namespace mxpool {
namespace {

constexpr const char* kValues = "csr_matrix";
constexpr const char* kIndices = "csr_matrix's indices";
constexpr const char* kIndptr = "csr_matrix's indptr";

IndexList ZeroIndptr(int64_t rows) {
  const IndexList starts(rows + 1, kIndptr);
  std::fill(starts.begin(), starts.end(), 0);
  return starts;
}

void RequireMatrix(const Shape& shape) {
  if (shape.rank() != 2)
    throw InvalidArgument(StrCat("a csr array has two axes, not the shape ", shape));
}

IndexList ReadIndices(const char* name, const NDArray& numbers, int64_t count, int64_t limit) {
  if (numbers.shape() != Shape{count}) {
    throw InvalidArgument(
        StrCat(name, " must have shape ", Shape{count}, ", not ", numbers.shape()));
  }
  return IndexList(ResolveIds(name, numbers, limit, IdMode::kRaise, Context::Cpu()));
}

// Sorts each row's columns. Returns where each value came from, or nothing if none moved.
std::optional<IndexList> SortColumns(const IndexList& columns, const IndexList& indptr) {
  std::optional<IndexList> places;
  for (int64_t row = 0; row + 1 < indptr.size(); ++row) {
    int64_t* begin = columns.begin() + indptr[row];
    int64_t* end = columns.begin() + indptr[row + 1];
    if (std::adjacent_find(begin, end, std::greater_equal()) == end) continue;
    if (!places) {
      places.emplace(columns.size(), "sorting csr_matrix's indices");
      std::iota(places->begin(), places->end(), 0);
    }
    std::sort(places->begin() + indptr[row], places->begin() + indptr[row + 1],
              [&](int64_t a, int64_t b) { return columns[a] < columns[b]; });
    std::sort(begin, end);
    if (const int64_t* repeated = std::adjacent_find(begin, end); repeated != end) {
      throw InvalidArgument(StrCat("csr_matrix: column ", *repeated, " is repeated in row ", row));
    }
  }
  return places;
}

// Calls visit(place, value) for each element that is not zero, and then after_tile().
template <typename T, typename Visit, typename AfterTile>
void ForEachNonzero(const ExprPtr& dense, const Visit& visit, const AfterTile& after_tile) {
  constexpr int64_t kRun = 64;
  TileReader reader(dense, TileReader::kGpuTileBytes);
  for (Tile tile; const auto* read = reinterpret_cast<const T*>(reader.Next(tile));) {
    for (int64_t first = 0; first < tile.size; first += kRun) {
      const int64_t end = std::min(first + kRun, tile.size);
      int any = 0;
      for (int64_t i = first; i < end; ++i) any |= Widen(read[i]) != 0 ? 1 : 0;
      for (int64_t i = first; any != 0 && i < end; ++i) {
        if (Widen(read[i]) != 0) visit(tile.offset + i, read[i]);
      }
    }
    after_tile();
  }
}

// Counts first, so that it takes little more memory than the result. Meanwhile it notes what it
// finds, and if that is little it need not compute the matrix again.
template <typename T>
CsrArray Compress(const ExprPtr& dense, Context context) {
  using Found = std::pair<int64_t, T>;
  static constexpr NamedOwner kOwner("the values of a csr array");
  const Pool& pool = Pool::Get(Context::Cpu());
  const IndexList starts = ZeroIndptr(dense->shape()[0]);
  const auto most = static_cast<int64_t>(pool.budget() / sizeof(int64_t));
  const int64_t room =
      std::min<int64_t>(dense->shape().size() / 16 + 1, pool.room() / 16 / sizeof(Found) + 1);
  Allocation memory = StoredArray(*dense) == nullptr
                          ? TryAllocate(Context::Cpu(), room * sizeof(Found), kOwner)
                          : nullptr;
  auto* notes = reinterpret_cast<Found*>(memory.get());
  int64_t count = 0;
  ForEachNonzero<T>(
      dense,
      [&](int64_t place, T value) {
        if (count < room && notes != nullptr) notes[count] = {place, value};
        ++count;
      },
      [&] {
        if (count > most) IndexList(count, kIndices).size();  // throws, with the pool's report
      });
  if (count > room) memory.reset();
  const IndexList columns(count, kIndices);
  const DenseArray values(Context::Cpu(), Shape{count}, dense->dtype(), kValues);
  int64_t kept = 0;
  const auto keep = [&](int64_t place, T value) {
    if (kept == count) return;  // another library wrote to the source meanwhile
    const Division at = Divide(place, dense->shape()[1]);
    values.data_as<T>()[kept] = value;
    columns[kept++] = at.remainder;
    ++starts[at.quotient + 1];
  };
  for (int64_t i = 0; memory != nullptr && i < count; ++i) keep(notes[i].first, notes[i].second);
  if (memory == nullptr) ForEachNonzero<T>(dense, keep, [] {});
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return {dense->shape(), OnContext(values.View(0, Shape{kept}), context),
          columns.First(kept).On(context), starts.On(context)};
}

}  // namespace

NDArray CsrOf(const CsrArray& parts) { return NDArray(MakeCsrExpr(parts), StorageType::kCsr); }

CsrArray CsrParts(const NDArray& array) { return AsCsr(*array.Snapshot()).parts(); }

NDArray MakeCsr(const Shape& shape, const ExprPtr& values, const NDArray& indices,
                const NDArray& indptr, Context context) {
  RequireMatrix(shape);
  if (values->shape().rank() != 1) {
    throw InvalidArgument(
        StrCat("csr_matrix: data must have one axis, not the shape ", values->shape()));
  }
  const int64_t count = values->shape().size();
  const IndexList columns = ReadIndices("csr_matrix: indices", indices, count, shape[1]);
  const IndexList starts = ReadIndices("csr_matrix: indptr", indptr, shape[0] + 1, count + 1);
  if (starts[0] != 0 || starts[shape[0]] != count ||
      !std::is_sorted(starts.begin(), starts.end())) {
    throw InvalidArgument(StrCat("csr_matrix: indptr must start at 0, never fall, and end at ",
                                 count, ", the number of values"));
  }
  const std::optional<IndexList> places = SortColumns(columns, starts);
  const ExprPtr sorted = places ? Take("take", values, 0, places->On(values->context())) : values;
  return CsrOf(
      {shape, Materialize(sorted, context, kValues), columns.On(context), starts.On(context)});
}

SortedCoordinates SortCoordinates(const Shape& shape, const IndexList& rows,
                                  const IndexList& columns) {
  RequireMatrix(shape);
  CHECK_EQ(rows.size(), columns.size());
  const char* origin = "sorting csr_matrix's coordinates";
  const IndexList starts = ZeroIndptr(shape[0]);
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (rows[i] < 0 || rows[i] >= shape[0] || columns[i] < 0 || columns[i] >= shape[1]) {
      throw OutOfRange(StrCat("column ", columns[i], " of row ", rows[i],
                              " is out of bounds for shape ", shape));
    }
    ++starts[rows[i]];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const IndexList order(rows.size(), origin);
  for (int64_t i = rows.size() - 1; i >= 0; --i) order[--starts[rows[i]]] = i;

  const IndexList firsts(rows.size(), origin);
  int64_t count = 0;
  for (int64_t row = 0; row < shape[0]; ++row) {
    const int64_t begin = std::exchange(starts[row], count);
    const int64_t end = starts[row + 1];
    std::sort(order.begin() + begin, order.begin() + end, [&](int64_t a, int64_t b) {
      return columns[a] != columns[b] ? columns[a] < columns[b] : a < b;
    });
    for (int64_t at = begin; at < end; ++at) {
      if (at == begin || columns[order[at]] != columns[order[at - 1]]) firsts[count++] = at;
    }
  }
  starts[shape[0]] = count;
  const IndexList indices(count, kIndices);
  for (int64_t i = 0; i < count; ++i) indices[i] = columns[order[firsts[i]]];
  return {order, firsts.First(count), indices, starts};
}

NDArray ToCsr(const ExprPtr& dense, Context context) {
  RequireMatrix(dense->shape());
  return CsrOf(VisitDType(dense->dtype(),
                          [&](auto zero) { return Compress<decltype(zero)>(dense, context); }));
}

NDArray CsrRows(const NDArray& array, const Axis& rows) {
  const ExprPtr snapshot = array.Snapshot();
  const CsrExpr& csr = AsCsr(*snapshot);
  const Shape shape = array.shape().With(0, rows.count);
  const int64_t* indptr = csr.host_indptr();
  const IndexList starts = ZeroIndptr(rows.count);
  for (int64_t i = 0; i < rows.count; ++i) {
    CHECK(rows[i] >= 0 && rows[i] < array.shape()[0]);
    starts[i + 1] = starts[i] + indptr[rows[i] + 1] - indptr[rows[i]];
  }
  const IndexList places(starts[rows.count], "choosing rows of a csr array");
  for (int64_t i = 0; i < rows.count; ++i)
    std::iota(places.begin() + starts[i], places.begin() + starts[i + 1], indptr[rows[i]]);
  return CsrOf({shape, Pick(csr.parts().values, places, kValues),
                Pick(csr.parts().indices, places, kIndices), starts.On(array.context())});
}

NDArray JoinCsr(const std::vector<NDArray>& arrays, Context context) {
  int64_t rows = 0;
  for (const NDArray& array : arrays) rows += array.shape()[0];
  const IndexList starts = ZeroIndptr(rows);
  std::vector<ExprPtr> values;
  std::vector<ExprPtr> indices;
  int64_t* last = starts.begin();
  for (const NDArray& array : arrays) {
    const ExprPtr snapshot = array.Snapshot();
    const CsrExpr& csr = AsCsr(*snapshot);
    values.push_back(Stored(csr.parts().values));
    indices.push_back(Stored(csr.parts().indices));
    const int64_t before = *last;
    for (int64_t row = 1; row <= array.shape()[0]; ++row) *++last = before + csr.host_indptr()[row];
  }
  return CsrOf({arrays[0].shape().With(0, rows), Materialize(Concatenate(values, 0), context),
                Materialize(Concatenate(indices, 0), context), starts.On(context)});
}

}  // namespace mxpool
