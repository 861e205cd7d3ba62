#include "ops/families/sparse/csr_algebra.h"

#include <algorithm>
#include <numeric>

#include "ops/engine/plan/interrupt.h"
#include "ops/engine/read/consumers.h"
#include "storage/device/host/threads.h"

namespace mxpool {
namespace {

constexpr const char* kCsrOrigin = "an operation on a csr array";

struct Pattern {
  explicit Pattern(const CsrArray& csr) : columns(csr.indices), starts(csr.indptr) {}
  int64_t rows() const { return starts.size() - 1; }

  IndexList columns;
  IndexList starts;
};

// Keeps the values for which renumber(place, column) gives a column, and not kAbsent.
template <typename Renumber>
CsrArray Filter(const CsrArray& csr, int64_t width, const Renumber& renumber) {
  const Pattern old(csr);
  int64_t count = 0;
  for (int64_t at = 0; at < old.columns.size(); ++at)
    count += renumber(at, old.columns[at]) != kAbsent ? 1 : 0;
  const IndexList starts(old.starts.size(), kCsrOrigin);
  const IndexList columns(count, kCsrOrigin);
  const IndexList places(count, kCsrOrigin);
  starts[0] = count = 0;
  for (int64_t row = 0; row < old.rows(); starts[++row] = count) {
    for (int64_t at = old.starts[row]; at < old.starts[row + 1]; ++at) {
      const int64_t column = renumber(at, old.columns[at]);
      if (column == kAbsent) continue;
      columns[count] = column;
      places[count++] = at;
    }
  }
  const Context context = csr.values.context();
  return {csr.shape.With(1, width), Pick(csr.values, places, kCsrOrigin), columns.On(context),
          starts.On(context)};
}

// Moves the entries of the columns [first, last) to the transpose. `next` has each column's next
// free place. Entries go in batches, so that their cache misses overlap.
template <typename T>
void PlaceColumns(const Pattern& old, const T* given, int64_t first, int64_t last, int64_t* next,
                  int64_t* rows, T* values) {
  constexpr int kBatch = 64;
  constexpr int64_t kAhead = 256;
  const int64_t entries = old.columns.size();
  const int64_t* columns = old.columns.begin();
  const int64_t* starts = old.starts.begin();
  int64_t from[kBatch];
  int64_t from_rows[kBatch];
  int64_t to[kBatch];
  int count = 0;
  const auto place = [&] {
    for (int i = 0; i < count; ++i) {
      to[i] = next[columns[from[i]]]++;
      __builtin_prefetch(rows + to[i], 1);
      __builtin_prefetch(values + to[i], 1);
    }
    for (int i = 0; i < count; ++i) {
      rows[to[i]] = from_rows[i];
      values[to[i]] = given[from[i]];
    }
    count = 0;
  };
  for (int64_t row = 0, height = old.rows(); row < height; ++row) {
    for (int64_t at = starts[row], end = starts[row + 1]; at < end; ++at) {
      if (at % 8 == 0) {  // the hardware's prefetcher falls behind among so many misses
        __builtin_prefetch(columns + std::min(at + kAhead, entries));
        __builtin_prefetch(given + std::min(at + kAhead, entries));
      }
      from[count] = at;
      from_rows[count] = row;
      count += static_cast<uint64_t>(columns[at] - first) < static_cast<uint64_t>(last - first);
      if (count == kBatch) place();
    }
  }
  place();
}

// A counting sort by column. Each thread takes a range of columns, and looks at every entry.
CsrArray TransposeWhole(const CsrArray& csr) {
  const Pattern old(csr);
  const IndexList starts(csr.shape[1] + 1, kCsrOrigin);
  std::fill(starts.begin(), starts.end(), 0);
  int64_t* next = starts.begin() + 1;  // a column's end is the next one's start
  for (const int64_t column : old.columns) ++next[column];
  std::exclusive_scan(next, starts.end(), next, int64_t{0});
  const IndexList rows(old.columns.size(), kCsrOrigin);
  const DenseArray given = OnContext(csr.values, Context::Cpu());
  const DenseArray values(Context::Cpu(), given.shape(), given.dtype(), kCsrOrigin);
  constexpr int64_t kLeastPerThread = 1 << 14;
  constexpr int kMostParts = 8;
  const int64_t count = old.columns.size();
  const int64_t parts =
      std::clamp<int64_t>(count / kLeastPerThread, 1, std::min(NumThreads(), kMostParts));
  int64_t edges[kMostParts + 1] = {};
  for (int64_t part = 1; part < parts; ++part)
    edges[part] = std::lower_bound(next, starts.end(), count / parts * part) - next;
  edges[parts] = csr.shape[1];
  ParallelFor(parts, 1, [&](int64_t begin, int64_t end) {
    VisitDType(given.dtype(), [&](auto zero) {
      using T = decltype(zero);
      PlaceColumns(old, given.data_as<const T>(), edges[begin], edges[end], next, rows.begin(),
                   values.data_as<T>());
    });
  });
  const Context context = csr.values.context();
  return {{csr.shape[1], csr.shape[0]},
          OnContext(values, context),
          rows.On(context),
          starts.On(context)};
}

// Calls visit(column, place in a, place in b) along a row, with kAbsent where one has no value.
template <typename Visit>
void MergeRow(const Pattern& a, const Pattern& b, int64_t row, bool unites, const Visit& visit) {
  int64_t i = a.starts[row];
  int64_t j = b.starts[row];
  while (i < a.starts[row + 1] || j < b.starts[row + 1]) {
    const int64_t left = i < a.starts[row + 1] ? a.columns[i] : INT64_MAX;
    const int64_t right = j < b.starts[row + 1] ? b.columns[j] : INT64_MAX;
    const int64_t in_a = left <= right ? i++ : kAbsent;
    const int64_t in_b = right <= left ? j++ : kAbsent;
    if (unites || left == right) visit(std::min(left, right), in_a, in_b);
  }
}

// Gustavson's method. `b` must be narrow enough for a list with an entry for each of its columns.
template <typename T>
CsrArray Multiply(const CsrArray& a, const CsrArray& b) {
  const Pattern left(a);
  const Pattern right(b);
  const auto for_each_term = [&](int64_t row, const auto& visit) {
    if (row % 1024 == 0) CheckInterrupt();
    for (int64_t i = left.starts[row]; i < left.starts[row + 1]; ++i) {
      const int64_t inner = left.columns[i];
      for (int64_t j = right.starts[inner]; j < right.starts[inner + 1]; ++j)
        visit(right.columns[j], i, j);
    }
  };
  // For each column, the place that it last had in the result.
  const IndexList places(b.shape[1], kCsrOrigin);
  const IndexList starts(left.starts.size(), kCsrOrigin);
  const auto most = static_cast<int64_t>(Pool::Get(Context::Cpu()).budget() / sizeof(int64_t));
  std::fill(places.begin(), places.end(), kAbsent);
  int64_t count = starts[0] = 0;
  // A count past the budget is refused below, so counting stops there.
  for (int64_t row = 0; row < left.rows() && count <= most; starts[++row] = count) {
    for_each_term(row, [&](int64_t column, int64_t, int64_t) {
      if (places[column] < starts[row]) places[column] = count++;
    });
  }
  const IndexList columns(count, kCsrOrigin);
  const DenseArray values(Context::Cpu(), Shape{count}, a.values.dtype(), kCsrOrigin);
  const DenseArray x = OnContext(a.values, Context::Cpu());
  const DenseArray y = OnContext(b.values, Context::Cpu());
  std::fill(places.begin(), places.end(), kAbsent);
  std::fill_n(values.data_as<T>(), count, T{0});
  for (int64_t row = 0; row < left.rows(); ++row) {
    int64_t end = starts[row];
    for_each_term(row, [&](int64_t column, int64_t, int64_t) {
      if (places[column] < starts[row]) columns[places[column] = end++] = column;
    });
    std::sort(columns.begin() + starts[row], columns.begin() + end);
    for (int64_t at = starts[row]; at < end; ++at) places[columns[at]] = at;
    for_each_term(row, [&](int64_t column, int64_t i, int64_t j) {
      values.data_as<T>()[places[column]] += x.data_as<T>()[i] * y.data_as<T>()[j];
    });
  }
  const Context context = a.values.context();
  return {{a.shape[0], b.shape[1]},
          OnContext(values, context),
          columns.On(context),
          starts.On(context)};
}

bool IsMostlyEmptyColumns(const CsrArray& csr) {
  return csr.shape[1] / 4 > csr.values.shape().size();
}

CsrArray OnlyColumns(const CsrArray& csr, const IndexList& columns) {
  return CsrColumns(csr, Axis::Listed(columns.begin(), columns.size()));
}

}  // namespace

CompactCsr Transposed(const CsrArray& csr) {
  if (!IsMostlyEmptyColumns(csr)) return {TransposeWhole(csr), std::nullopt, csr.shape[1]};
  const IndexList used = Distinct(IndexList(csr.indices), kCsrOrigin);
  return {TransposeWhole(OnlyColumns(csr, used)), used.On(csr.values.context()), csr.shape[1]};
}

CsrArray WithEmptyRows(const CompactCsr& compact) {
  if (!compact.rows) return compact.csr;
  const IndexList rows(*compact.rows);
  const IndexList given(compact.csr.indptr);
  const IndexList starts(compact.num_rows + 1, "csr_matrix's indptr");
  std::fill(starts.begin(), starts.end(), 0);
  for (int64_t i = 0; i < rows.size(); ++i) starts[rows[i] + 1] = given[i + 1] - given[i];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const CsrArray& csr = compact.csr;
  return {csr.shape.With(0, compact.num_rows), csr.values, csr.indices,
          starts.On(csr.values.context())};
}

CsrArray CsrColumns(const CsrArray& csr, const Axis& columns) {
  return Filter(csr, columns.count, [&](int64_t /*place*/, int64_t column) {
    const int64_t* list = columns.list;
    const int64_t at = list != nullptr ? std::lower_bound(list, list + columns.count, column) - list
                                       : (column - columns.start) / columns.step;
    return at >= 0 && at < columns.count && columns[at] == column ? at : kAbsent;
  });
}

CsrArray DropZeros(const CsrArray& csr) {
  const DenseArray values = OnContext(csr.values, Context::Cpu());
  return VisitDType(values.dtype(), [&](auto zero) {
    const auto* first = values.data_as<decltype(zero)>();
    const auto is_zero = [](auto value) { return Widen(value) == 0; };
    if (std::none_of(first, first + values.shape().size(), is_zero)) return csr;
    return Filter(csr, csr.shape[1], [&](int64_t place, int64_t column) {
      return is_zero(first[place]) ? kAbsent : column;
    });
  });
}

std::pair<CsrArray, CsrArray> OnOnePattern(const CsrArray& a, const CsrArray& b, bool unites) {
  if (a.indices.data() == b.indices.data() && a.indptr.data() == b.indptr.data()) return {a, b};
  const Pattern left(a);
  const Pattern right(b);
  const IndexList starts(left.starts.size(), kCsrOrigin);
  int64_t count = starts[0] = 0;
  for (int64_t row = 0; row < left.rows(); starts[++row] = count)
    MergeRow(left, right, row, unites, [&](int64_t, int64_t, int64_t) { ++count; });
  // One list serves in turn for the places in each operand, and then for the columns.
  const IndexList list(count, kCsrOrigin);
  const auto listed = [&](int field) -> const IndexList& {
    int64_t* next = list.begin();
    for (int64_t row = 0; row < left.rows(); ++row) {
      MergeRow(left, right, row, unites, [&](int64_t column, int64_t in_a, int64_t in_b) {
        *next++ = field == 0 ? in_a : (field == 1 ? in_b : column);
      });
    }
    return list;
  };
  const DenseArray of_a = Pick(a.values, listed(0), kCsrOrigin);
  const DenseArray of_b = Pick(b.values, listed(1), kCsrOrigin);
  const DenseArray columns = listed(2).On(of_a.context());
  const DenseArray indptr = starts.On(of_a.context());
  return {{a.shape, of_a, columns, indptr}, {a.shape, of_b, columns, indptr}};
}

CsrArray MultiplyCsrs(const CsrArray& a, const CsrArray& b) {
  const auto multiply = a.values.dtype() == DType::kFloat32 ? Multiply<float> : Multiply<double>;
  if (!IsMostlyEmptyColumns(b)) return multiply(a, b);
  const IndexList used = Distinct(IndexList(b.indices), kCsrOrigin);
  const CsrArray product = multiply(a, OnlyColumns(b, used));
  const IndexList columns(product.indices);
  for (int64_t& column : columns) column = used[column];
  return {{a.shape[0], b.shape[1]},
          product.values,
          columns.On(product.values.context()),
          product.indptr};
}

}  // namespace mxpool
