#include "ops/families/search/pairs.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "storage/base/error.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr const char* kWithinOrigin = "search.within";
constexpr NamedOwner kPairsOwner("the pairs of search.within");

// Sorts a row by its columns, which are distinct. A long one is first split in place, around the
// middle of its columns' range.
template <typename T>
void SortRow(int64_t* columns, T* scores, int64_t count, std::vector<std::pair<int64_t, T>>& room) {
  constexpr int64_t kMostCopied = 4096;
  if (std::is_sorted(columns, columns + count)) return;
  if (count > kMostCopied) {
    const auto [least, most] = std::minmax_element(columns, columns + count);
    const int64_t middle = *least + (*most - *least) / 2;
    int64_t low = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (columns[i] > middle) continue;
      std::swap(columns[i], columns[low]);
      std::swap(scores[i], scores[low++]);
    }
    SortRow(columns, scores, low, room);
    return SortRow(columns + low, scores + low, count - low, room);
  }
  room.resize(count);
  for (int64_t i = 0; i < count; ++i) room[i] = {columns[i], scores[i]};
  std::sort(room.begin(), room.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  for (int64_t i = 0; i < count; ++i) std::tie(columns[i], scores[i]) = room[i];
}

}  // namespace

CsrPairs::CsrPairs(const Shape& shape, DType dtype, const IndexList& counts) {
  // Entry i + 1 becomes row i's next free place, and so ends up as the start of row i + 1.
  int64_t total = 0;
  for (int64_t& count : counts) total += std::exchange(count, total);
  const Context host = Context::Cpu();
  csr_ = {shape,
          {host, {total}, dtype, kWithinOrigin},
          {host, {total}, DType::kInt64, kWithinOrigin},
          counts.On(host)};
}

void CsrPairs::Take(int64_t row, int64_t column, double score) {
  const int64_t at = csr_.indptr.data_as<int64_t>()[row + 1]++;
  if (at >= csr_.values.shape().size())
    throw Error("within: the vectors changed during the search");
  ++taken_;
  csr_.indices.data_as<int64_t>()[at] = column;
  if (csr_.values.dtype() == DType::kFloat64) {
    csr_.values.data_as<double>()[at] = score;
  } else {
    csr_.values.data_as<float>()[at] = static_cast<float>(score);
  }
}

template <typename T>
void CsrPairs::SortRows(int64_t begin, int64_t end) const {
  const int64_t* starts = csr_.indptr.data_as<int64_t>();
  std::vector<std::pair<int64_t, T>> room;
  for (int64_t row = begin; row < end; ++row) {
    SortRow(csr_.indices.data_as<int64_t>() + starts[row], csr_.values.data_as<T>() + starts[row],
            starts[row + 1] - starts[row], room);
  }
}

CsrArray CsrPairs::Finish() {
  const IndexList starts(csr_.indptr);
  if (taken_ != csr_.values.shape().size() || taken_ != starts[csr_.shape[0]] ||
      !std::is_sorted(starts.begin(), starts.end())) {
    throw Error("within: the vectors changed during the search");
  }
  const int64_t steps = 16 * taken_ / (csr_.shape[0] + 1) + 1;
  ParallelFor(csr_.shape[0], kForEachGrain / steps + 1, [&](int64_t begin, int64_t end) {
    csr_.values.dtype() == DType::kFloat64 ? SortRows<double>(begin, end)
                                           : SortRows<float>(begin, end);
  });
  return csr_;
}

PairCounts::PairCounts(int64_t rows) : counts_(rows + 1, kWithinOrigin) {
  std::fill(counts_.begin(), counts_.end(), 0);
}

void PairCounts::Take(int64_t row, int64_t /*column*/, double /*score*/) {
  ++total_;
  ++counts_[row + 1];
}

void KeptPairs::Take(int64_t row, int64_t column, double score) {
  if (total() == static_cast<int64_t>(chunks_.size()) * kChunk) {
    Allocation chunk = TryAllocate(Context::Cpu(), kChunk * sizeof(Pair), kPairsOwner);
    if (chunk == nullptr) throw Full{};
    chunks_.push_back(std::move(chunk));
  }
  reinterpret_cast<Pair*>(chunks_.back().get())[total() % kChunk] = {row * columns_ + column,
                                                                     score};
  PairCounts::Take(row, column, score);
}

void KeptPairs::Replay(Pairs& other) const {
  for (int64_t i = 0; i < total(); ++i) {
    const Pair& pair = reinterpret_cast<const Pair*>(chunks_[i / kChunk].get())[i % kChunk];
    const Division place = Divide(pair.place, columns_);
    other.Take(place.quotient, place.remainder, pair.score);
  }
}

PairCensus::PairCensus(int64_t rows, int64_t most, Order order)
    : PairCounts(rows), most_(most), order_(order), keys_(most + most / 4 + 2, kWithinOrigin) {}

void PairCensus::Take(int64_t row, int64_t column, double score) {
  PairCounts::Take(row, column, score);
  reinterpret_cast<uint64_t*>(keys_.begin())[count_++] = order_.EntryOf(score, 0).key;
  if (count_ == keys_.size()) KeepBest(most_);
}

void PairCensus::KeepBest(int64_t count) {
  auto* keys = reinterpret_cast<uint64_t*>(keys_.begin());
  std::nth_element(keys, keys + count, keys + count_);
  count_ = count + 1;
  bar_ = {keys[count], 0};
}

std::pair<double, double> PairCensus::Finish() {
  KeepBest(most_ - most_ / 16);  // so that the advice still holds when a little more is in use
  const auto* keys = reinterpret_cast<const uint64_t*>(keys_.begin());
  return {order_.ValueOf<double>(bar_),
          order_.ValueOf<double>({*std::min_element(keys, keys + count_), 0})};
}

}  // namespace mxpool
