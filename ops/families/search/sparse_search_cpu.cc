#include <algorithm>
#include <vector>

#include "ops/engine/plan/interrupt.h"
#include "ops/families/search/sparse_search.h"
#include "storage/device/for_each.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/families/search/sparse_search_cpu.cc"
#include <hwy/foreach_target.h>
#include "ops/families/topk/thresholds_cpu-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mxpool::HWY_NAMESPACE {
namespace {

// Floats are multiplied, and doubles measure distances.
template <typename T>
constexpr bool kIsDistance = std::is_same_v<T, double>;

template <typename T>
struct SparseRow {
  SparseRow(const CsrArray& csr, int64_t row) {
    const int64_t* starts = csr.indptr.data_as<int64_t>() + row;
    columns = csr.indices.data_as<int64_t>() + starts[0];
    values = csr.values.data_as<T>() + starts[0];
    count = starts[1] - starts[0];
  }

  T Squares() const {
    T sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += values[i] * values[i];
    return sum;
  }

  // Of this row from another, whose i-th value is in the column `column_of(i)`.
  template <typename ColumnOf>
  T DistanceTo(const T* others, int64_t other_count, const ColumnOf& column_of) const {
    T sum = 0;
    for (int64_t i = 0, j = 0; i < count || j < other_count;) {
      const int64_t own = i < count ? columns[i] : INT64_MAX;
      const int64_t other = j < other_count ? column_of(j) : INT64_MAX;
      const T gap = (own <= other ? values[i++] : 0) - (other <= own ? others[j++] : 0);
      sum += gap * gap;
    }
    return sum;
  }

  const int64_t* columns;
  const T* values;
  int64_t count;
};

// A distance as the sum of two squared lengths less twice the product. Where that cancels more than
// 8 bits, it is only a lower bound, and the gaps must be measured.
struct Expansion {
  bool is_accurate() const { return squares - 2 * product >= squares * 0x1p-8; }
  double Value(int64_t terms) const {
    const double error = is_accurate() ? 0 : squares * static_cast<double>(terms + 8) * 0x1p-51;
    return squares - 2 * product - error;
  }

  double squares;
  double product;
};

// One thread's search of an inverted index, a query at a time.
template <typename T>
class PostingsSearcher {
 public:
  PostingsSearcher(const SparseJob& job, const CsrArray& items, const Postings& postings)
      : job_(job),
        items_(items),
        postings_(postings),
        order_(job.sink.order()),
        query_(job.queries, job.rows.start) {}

  HWY_NOINLINE void Search(int64_t row) {
    Start(row);
    for (int64_t first = 0; first < items_.shape[0]; first += kBlock) {
      const int64_t count = std::min(kBlock, items_.shape[0] - first);
      const bool takes_all = UntouchedMayWin(first);
      if (!takes_all && next_item_ >= first + count) continue;
      if (Accumulate(first, first + count) * 12 > count || takes_all) {
        OfferAll(first, count);
      } else {
        OfferTouched(first);
      }
    }
  }

 private:
  static constexpr int64_t kBlock = Postings::kBlock;

  // One of the query's values, and the part of its column's postings that is still to come.
  struct Term {
    T value;
    int64_t block_begin;
    int64_t next;
    int64_t end;
  };

  const int64_t* posted_items() const {
    return postings_.by_column().csr.indices.data_as<int64_t>();
  }

  void Start(int64_t row) {
    const CompactCsr& by_column = postings_.by_column();
    const int64_t* starts = by_column.csr.indptr.data_as<int64_t>();
    row_ = row;
    query_ = {job_.queries, job_.rows[row]};
    squares_ = kIsDistance<T> ? query_.Squares() : 0;
    threshold_ = static_cast<T>(job_.sink.threshold(row));
    next_item_ = 0;
    terms_.clear();
    for (int64_t i = 0; i < query_.count; ++i) {
      int64_t place = query_.columns[i];
      if (by_column.rows) {
        const int64_t* present = by_column.rows->data_as<int64_t>();
        place = LowerBound(present, int64_t{0}, by_column.csr.shape[0], place);
        if (place == by_column.csr.shape[0] || present[place] != query_.columns[i]) continue;
      }
      terms_.push_back({query_.values[i], 0, starts[place], starts[place + 1]});
    }
  }

  bool UntouchedMayWin(int64_t first) const {
    const Postings::Outlook& outlook = postings_.outlook(first / kBlock);
    return order_.Clears(static_cast<T>(squares_ + outlook.least_squares + outlook.best_bias),
                         threshold_);
  }

  // Adds the terms of the items in [first, end) to `sums_`, and returns how many there were.
  HWY_INLINE int64_t Accumulate(int64_t first, int64_t end) {
    const int64_t* items = posted_items();
    const T* values = postings_.by_column().csr.values.data_as<T>();
    int64_t count = 0;
    next_item_ = INT64_MAX;
    for (Term& term : terms_) {
      const T factor = term.value;
      const int64_t last = term.end;
      int64_t at = term.block_begin = term.next;
      for (; at + 4 <= last && items[at + 3] < end; at += 4) {
        MXPOOL_UNROLL for (int i = 0; i < 4; ++i) sums_[items[at + i] - first] +=
            factor * values[at + i];
      }
      for (; at < last && items[at] < end; ++at) sums_[items[at] - first] += factor * values[at];
      if (at < last) next_item_ = std::min(next_item_, items[at]);
      count += at - term.block_begin;
      term.next = at;
    }
    return count;
  }

  Expansion Expanded(int64_t item, T product) const {
    return {squares_ + postings_.squares()[item], product};
  }
  T WithBias(int64_t item, T score) const {
    return job_.bias != nullptr ? score + job_.bias[item] : score;
  }

  // The score, or for a distance perhaps a lower bound.
  HWY_INLINE T Promise(int64_t item, T product) const {
    if constexpr (kIsDistance<T>) product = Expanded(item, product).Value(terms_of_pair_);
    return WithBias(item, product);
  }

  HWY_INLINE T Score(int64_t item, T product) const {
    if (!kIsDistance<T> || Expanded(item, product).is_accurate()) return Promise(item, product);
    const SparseRow<T> other(items_, item);
    return WithBias(item, query_.DistanceTo(other.values, other.count,
                                            [&](int64_t j) { return other.columns[j]; }));
  }

  HWY_INLINE void OfferAll(int64_t first, int64_t count) {
    constexpr int kWord = 64;
    const bool is_plain = !kIsDistance<T> && job_.bias == nullptr;
    for (int64_t at = 0; at < count; at += kWord) {
      const int64_t some = std::min<int64_t>(kWord, count - at);
      alignas(64) T scores[kWord];
      for (int64_t i = 0; !is_plain && i < some; ++i)
        scores[i] = Promise(first + at + i, sums_[at + i]);
      const T* promises = is_plain ? sums_ + at : scores;
      if (HWY_UNLIKELY(some < kWord || AnyClears(promises))) {
        const uint64_t chosen = Clearing(promises, some, threshold_, order_);
        for (uint64_t bits = chosen; bits != 0; bits &= bits - 1) {
          const int i = __builtin_ctzll(bits);
          scores[i] = Score(first + at + i, sums_[at + i]);
        }
        if (chosen != 0) Offer(job_.ids, first + at, scores, chosen);
      }
      for (int i = 0; i < kWord; i += kLanesOf<T>) hn::Store(hn::Zero(kTag), kTag, sums_ + at + i);
    }
  }

  HWY_INLINE bool AnyClears(const T* word) const {
    const auto threshold = hn::Set(kTag, threshold_);
    auto all = hn::FirstN(kTag, kLanesOf<T>);
    MXPOOL_UNROLL for (int i = 0; i < 64; i += kLanesOf<T>) all =
        hn::And(all, FallsShort(hn::Load(kTag, word + i), threshold, kIsDistance<T>));
    return !hn::AllTrue(kTag, all);
  }

  // An item that is met again has a sum of 0 by then, with which it cannot win here.
  HWY_INLINE void OfferTouched(int64_t first) {
    const int64_t* items = posted_items();
    ItemIds ids = job_.ids;
    ids.lowest_to_come = ids.Of(first);
    for (const Term& term : terms_) {
      for (int64_t at = term.block_begin; at < term.next; ++at) {
        const T product = std::exchange(sums_[items[at] - first], 0);
        if (HWY_LIKELY(!order_.Clears(Promise(items[at], product), threshold_)) || product == 0)
          continue;
        const T score = Score(items[at], product);
        Offer(ids, items[at], &score, 1);
      }
    }
  }

  void Offer(const ItemIds& ids, int64_t item, const T* scores, uint64_t chosen) {
    threshold_ = static_cast<T>(job_.sink.OfferSome(row_, ids, item, scores, chosen).threshold);
  }

  static constexpr hn::ScalableTag<T> kTag{};

  const SparseJob& job_;
  const CsrArray& items_;
  const Postings& postings_;
  Order order_;
  SparseRow<T> query_;
  int64_t terms_of_pair_ = items_.shape[1];
  int64_t row_ = 0;
  T squares_ = 0;
  T threshold_ = 0;
  int64_t next_item_ = 0;  // the lowest that has a posting still to come
  std::vector<Term> terms_;
  alignas(64) T sums_[kBlock] = {};
};

template <typename T>
void SearchRows(const SparseJob& job, const CsrArray& items, const Postings& postings,
                int64_t begin, int64_t end) {
  PostingsSearcher<T> searcher(job, items, postings);
  for (int64_t row = begin; row < end; ++row) searcher.Search(row);
}

// Item after item, so that each is in the cache while the queries pick from it.
template <typename T>
void SearchItems(const SparseJob& job, const T* items, int64_t begin, int64_t end) {
  const int64_t depth = job.queries.shape[1];
  std::vector<T> thresholds(job.rows.count);
  std::vector<T> squares(job.rows.count);
  for (int64_t row = 0; row < job.rows.count; ++row) {
    thresholds[row] = static_cast<T>(job.sink.threshold(row));
    squares[row] = SparseRow<T>(job.queries, job.rows[row]).Squares();
  }
  for (int64_t item = begin; item < end; ++item) {
    const T* line = items + item * depth;
    const T bias = job.bias != nullptr ? job.bias[item] : -0.0F;
    T own_squares = 0;
    for (int64_t k = 0; kIsDistance<T> && k < depth; ++k) own_squares += line[k] * line[k];
    for (int64_t row = 0; row < job.rows.count; ++row) {
      const SparseRow<T> query(job.queries, job.rows[row]);
      T product = 0;
      for (int64_t i = 0; i < query.count; ++i) product += query.values[i] * line[query.columns[i]];
      const Expansion expansion{squares[row] + own_squares, product};
      T score = (kIsDistance<T> ? static_cast<T>(expansion.Value(depth)) : product) + bias;
      if (!job.sink.order().Clears(score, thresholds[row])) continue;
      if (kIsDistance<T> && !expansion.is_accurate())
        score = query.DistanceTo(line, depth, [](int64_t k) { return k; }) + bias;
      thresholds[row] = static_cast<T>(job.sink.OfferSome(row, job.ids, item, &score, 1).threshold);
    }
  }
}

}  // namespace

void SearchSomeRows(const SparseJob& job, const CsrArray& items, const Postings& postings,
                    int64_t begin, int64_t end) {
  const bool are_floats = items.values.dtype() == DType::kFloat32;
  (are_floats ? SearchRows<float> : SearchRows<double>)(job, items, postings, begin, end);
}

void SearchSomeItems(const SparseJob& job, const std::byte* items, int64_t begin, int64_t end) {
  if (job.queries.values.dtype() == DType::kFloat32)
    return SearchItems(job, reinterpret_cast<const float*>(items), begin, end);
  SearchItems(job, reinterpret_cast<const double*>(items), begin, end);
}

}  // namespace mxpool::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxpool {

HWY_EXPORT(SearchSomeRows);
HWY_EXPORT(SearchSomeItems);

Postings::Postings(const CsrArray& items, CompactCsr by_column, const float* bias)
    : by_column_(std::move(by_column)),
      outlooks_(Context::Cpu(), {CeilDiv(items.shape[0], kBlock), 2}, DType::kFloat64,
                kIndexOrigin) {
  const bool is_distance = items.values.dtype() == DType::kFloat64;
  const int64_t* starts = items.indptr.data_as<int64_t>();
  if (is_distance)
    squares_ = DenseArray(Context::Cpu(), {items.shape[0]}, DType::kFloat64, kIndexOrigin);
  for (int64_t item = 0; item < items.shape[0]; ++item) {
    Outlook own{0, bias != nullptr ? bias[item] : 0};
    for (int64_t at = starts[item]; is_distance && at < starts[item + 1]; ++at)
      own.least_squares += items.values.data_as<double>()[at] * items.values.data_as<double>()[at];
    if (is_distance) squares_.data_as<double>()[item] = own.least_squares;
    Outlook& block = outlooks_.data_as<Outlook>()[item / kBlock];
    if (item % kBlock == 0) block = own;
    block = {std::fmin(block.least_squares, own.least_squares),
             is_distance ? std::fmin(block.best_bias, own.best_bias)
                         : std::fmax(block.best_bias, own.best_bias)};
  }
}

void SearchPostings(const SparseJob& job, const CsrArray& items, const Postings& postings) {
  // No query reads more than every stored value. Rounds bound the time between checks for Ctrl-C.
  const int64_t round =
      std::max<int64_t>((int64_t{1} << 32) / (items.values.shape().size() + items.shape[0] + 1),
                        int64_t{4} * NumThreads());
  for (int64_t first = 0; first < job.rows.count; first += round) {
    CheckInterrupt();
    ParallelFor(std::min(round, job.rows.count - first), kForEachGrain / (items.shape[0] + 256) + 1,
                [&](int64_t begin, int64_t end) {
                  HWY_DYNAMIC_DISPATCH(SearchSomeRows)(job, items, postings, first + begin,
                                                       first + end);
                });
  }
}

void SearchLines(const SparseJob& job, const std::byte* items, int64_t count) {
  ParallelFor(count, kForEachGrain / (16 * job.rows.count) + 1, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SearchSomeItems)(job, items, begin, end);
  });
}

}  // namespace mxpool
#endif
