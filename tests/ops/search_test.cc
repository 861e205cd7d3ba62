#include "mxpool/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "ops/families/search/nearest.h"
#include "ops/families/sparse/csr.h"
#include "tests/ops/reference.h"

namespace mxpool {
namespace {

constexpr int64_t kIndexDepth = 33;

nd::Array RowsOfOneValue(int64_t rows, float value) {
  return {std::vector<float>(rows * kIndexDepth, value), {rows, kIndexDepth}};
}

// Each row has sixteen values of 1 or -1, or is all zeros. So every score is exact, and many tie.
struct SignedTable {
  SignedTable(Random& random, int64_t rows, int64_t its_depth)
      : count(rows), depth(its_depth), values(rows * depth) {
    for (int64_t row = 0; row < count; ++row) {
      const int64_t first = random.Between(0, depth - 1);
      for (int64_t k = 0; row % 7 != 3 && k < stored(); ++k)
        values[row * depth + (first + k) % depth] =
            static_cast<float>(2 * random.Between(0, 1) - 1);
    }
  }

  int64_t stored() const { return depth >= 16 ? 16 : 4; }

  // Higher is better.
  std::vector<float> Merits(const SignedTable& items, int64_t row, Metric metric) const {
    std::vector<float> merits(items.count);
    for (int64_t item = 0; item < items.count; ++item) {
      for (int64_t k = 0; k < depth; ++k) {
        const float a = values[row * depth + k];
        const float b = items.values[item * depth + k];
        merits[item] += metric == Metric::kL2 ? -(a - b) * (a - b) : a * b;
      }
      if (metric == Metric::kCosine) merits[item] /= static_cast<float>(stored());
    }
    return merits;
  }

  int64_t count;
  int64_t depth;
  std::vector<float> values;
};

void CheckSearches(const SignedTable& queries, const SignedTable& items, Metric metric) {
  constexpr int64_t kBest = 4;
  std::vector<int64_t> best;
  std::vector<int64_t> passing;
  std::vector<float> thresholds;
  for (int64_t row = 0; row < queries.count; ++row) {
    const std::vector<float> merits = queries.Merits(items, row, metric);
    std::vector<int64_t> order = IndicesOf(Axis::Whole(items.count));
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return merits[a] > merits[b]; });
    best.insert(best.end(), order.begin(), order.begin() + kBest);
    const float last = merits[best.back()];
    thresholds.push_back(metric == Metric::kL2 ? -last : last);
    for (int64_t item = 0; item < items.count; ++item) {
      if (merits[item] >= last) passing.push_back(item);
    }
  }
  const nd::Array rows(queries.values, {queries.count, queries.depth}, TestContext());
  const nd::Array table(items.values, {items.count, items.depth}, TestContext());
  const nd::Array sparse = ToCsr(table->Snapshot(), Context::Cpu());
  const nd::Array limits(thresholds, {queries.count});
  const search::Index index(table, {metric});
  for (const nd::Selected& found :
       {search::TopK(rows, table, kBest, {metric}), index.TopK(rows, kBest),
        search::TopK(rows, sparse, kBest, {metric})}) {
    BOOST_REQUIRE(found.indices.ToVector<int64_t>() == best);
  }
  for (const nd::Array& found :
       {search::Within(rows, table, limits, {metric}), index.Within(rows, limits),
        search::Within(rows, sparse, limits, {metric})}) {
    BOOST_REQUIRE(ToHost<int64_t>(CsrParts(found).indices) == passing);
  }
}

BOOST_AUTO_TEST_SUITE(scoring)

BOOST_AUTO_TEST_CASE(every_metric_finds_what_a_plain_loop_finds) {
  ForEachVectorTarget([] {
    Random random(0);
    for (const auto& [rows, depth] : {std::pair(3, 5), std::pair(5, 35), std::pair(17, 20)}) {
      const SignedTable queries(random, rows, depth);
      const SignedTable items(random, 1030, depth);
      for (const Metric metric : {Metric::kDot, Metric::kCosine, Metric::kL2})
        CheckSearches(queries, items, metric);
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(concurrency)

BOOST_AUTO_TEST_CASE(threads_share_the_rows_of_a_table_that_meets_itself) {
  Random random(0);
  const SignedTable items(random, 2048, 32);
  const nd::Array table(items.values, {items.count, items.depth});
  const auto best_for = [&](const nd::Array& queries) {
    return search::TopK(queries, table, 3, {Metric::kL2}).indices.ToVector<int64_t>();
  };
  const std::vector<int64_t> mirrored = best_for(table);
  const std::vector<int64_t> some = best_for(nd::Slice(table, {{0, 64, 1}}));
  BOOST_TEST(std::equal(some.begin(), some.end(), mirrored.begin()));
}

BOOST_AUTO_TEST_CASE(a_version_of_an_index_outlives_later_writes) {
  const std::vector<int64_t> ids{3, 1100, 2049};
  search::Index index(RowsOfOneValue(2050, 0.5F));
  const auto write = [&](int value) {
    index.Update({ids, {3}}, RowsOfOneValue(3, static_cast<float>(value)));
  };
  const auto first = index.table();
  write(1);
  const auto second = index.table();
  std::thread writer([&] {
    for (int value = 2; value < 50; ++value) write(value);
    index.Remove({std::vector<int64_t>{0}, {1}});
  });
  const auto finds = [&](const Table& table, const std::vector<int64_t>& best, float value) {
    const Best found = Nearest(table, RowsOfOneValue(1, 1)->Snapshot(), 3, {}, DType::kFloat32);
    return ToHost<int64_t>(found.indices) == best &&
           ToHost<float>(found.values) == std::vector<float>(3, value * kIndexDepth);
  };
  for (int round = 0; round < 10; ++round) {
    BOOST_TEST(finds(*first, {0, 1, 2}, 0.5F));
    BOOST_TEST(finds(*second, ids, 1));
  }
  writer.join();
  BOOST_TEST(finds(*index.table(), ids, 49));
  BOOST_TEST(index.table()->parts.size() == 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
