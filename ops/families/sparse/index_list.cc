#include "ops/families/sparse/index_list.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"

namespace mxpool {
namespace {

int64_t CountShared(const IndexList& a, const IndexList& b) {
  int64_t count = 0;
  const int64_t* other = b.begin();
  for (const int64_t number : a) {
    while (other != b.end() && *other < number) ++other;
    if (other != b.end() && *other == number) ++count;
  }
  return count;
}

// A stable sort by the bits from `first` to `end`.
IndexList RadixSorted(IndexList list, int first, int end, const char* origin) {
  constexpr int kMostBits = 11;
  const int bits = CeilDiv(end - first, CeilDiv(end - first, kMostBits));
  IndexList other(list.size(), origin);
  for (int shift = first; shift < end; shift += bits) {
    const auto digit = [&](int64_t number) { return (number >> shift) & ((1 << bits) - 1); };
    std::array<int64_t, 1 << kMostBits> places{};
    for (const int64_t number : list) ++places[digit(number)];
    std::exclusive_scan(places.begin(), places.begin() + (1 << bits), places.begin(), int64_t{0});
    int64_t* out = other.begin();
    for (const int64_t number : list) out[places[digit(number)]++] = number;
    std::swap(list, other);
  }
  return list;
}

}  // namespace

IndexList::IndexList(const DenseArray& array)
    : array_(array.context().is_gpu() || !array.is_aligned()
                 ? Materialize(Stored(array), Context::Cpu(), "indices on the host")
                 : array) {
  CHECK(array.dtype() == DType::kInt64);
}

DenseArray IndexList::On(Context context) const { return OnContext(array_, context); }

IndexList IndexList::Resized(int64_t count, const char* origin) const {
  const IndexList resized(count, origin);
  std::copy_n(begin(), std::min(count, size()), resized.begin());
  return resized;
}

IndexList StableOrder(const IndexList& numbers, const char* origin) {
  IndexList order(numbers.size(), origin);
  std::iota(order.begin(), order.end(), 0);
  const int64_t* keys = numbers.begin();
  if (std::is_sorted(numbers.begin(), numbers.end())) return order;
  constexpr int64_t kWorthRadix = 256;
  const auto [least, most] = std::minmax_element(numbers.begin(), numbers.end());
  const int place_bits = BitWidth(numbers.size());
  if (numbers.size() >= kWorthRadix && *least >= 0 && place_bits + BitWidth(*most) < 64 &&
      Pool::Get(Context::Cpu()).room() / 2 >= numbers.size() * sizeof(int64_t)) {
    for (int64_t& place : order) place |= keys[place] << place_bits;
    IndexList sorted = RadixSorted(order, place_bits, place_bits + BitWidth(*most), origin);
    for (int64_t& place : sorted) place &= (int64_t{1} << place_bits) - 1;
    return sorted;
  }
  // std::stable_sort would take a buffer outside the budget.
  std::sort(order.begin(), order.end(), [keys](int64_t a, int64_t b) {
    return keys[a] != keys[b] ? keys[a] < keys[b] : a < b;
  });
  return order;
}

IndexList Distinct(const IndexList& numbers, const char* origin) {
  const IndexList sorted = numbers.Resized(numbers.size(), origin);
  std::sort(sorted.begin(), sorted.end());
  const int64_t count = std::unique(sorted.begin(), sorted.end()) - sorted.begin();
  return count == sorted.size() ? sorted : sorted.Resized(count, origin);
}

IndexList Union(const IndexList& a, const IndexList& b, const char* origin) {
  const IndexList either(a.size() + b.size() - CountShared(a, b), origin);
  std::set_union(a.begin(), a.end(), b.begin(), b.end(), either.begin());
  return either;
}

IndexList Intersection(const IndexList& a, const IndexList& b, const char* origin) {
  const IndexList both(CountShared(a, b), origin);
  std::set_intersection(a.begin(), a.end(), b.begin(), b.end(), both.begin());
  return both;
}

DenseArray Pick(const DenseArray& vector, const IndexList& places, const char* origin) {
  const Context context = vector.context();
  const DenseArray picked(context, Shape{places.size()}, vector.dtype(), origin);
  const DenseArray list = places.On(context.is_gpu() ? context : Context::Cpu());
  // An empty vector has no buffer, and every place is then absent.
  Gather(ComputeStream(context), vector.dtype(),
         vector.data() != nullptr ? vector.data() : picked.data(), vector.shape(),
         {Axis::Listed(list.data_as<int64_t>(), places.size())}, picked.data());
  return picked;
}

}  // namespace mxpool
