#include "ops/families/sparse/row_index.h"

#include <algorithm>
#include <set>

#include "tests/ops/reference.h"

namespace mxpool {
namespace {

void CheckAgainstBinarySearch(const std::set<int64_t>& stored) {
  const Indices rows(stored.begin(), stored.end());
  Indices wanted{0, 1, 31, 32, int64_t{1} << 57};
  for (const int64_t row : rows) wanted.insert(wanted.end(), {row, row + 1, row / 2});
  Indices expected;
  for (const int64_t row : wanted) {
    const auto found = std::lower_bound(rows.begin(), rows.end(), row);
    expected.push_back(stored.count(row) > 0 ? found - rows.begin() : kAbsent);
  }

  const DenseArray device_rows = ToDevice(rows);
  const size_t before = Pool::Get(TestContext()).stats().in_use;
  const RowIndex index(device_rows);
  BOOST_TEST(Pool::Get(TestContext()).stats().in_use - before <= 32 * rows.size() + 256);
  const DenseArray list = ToDevice(wanted);
  const DenseArray slots = ToDevice(wanted);
  index.Find(ComputeStream(TestContext()),
             Axis::Listed(list.data_as<int64_t>(), list.shape().size()), slots.data_as<int64_t>());
  BOOST_REQUIRE(ToHost<int64_t>(slots) == expected);
}

BOOST_AUTO_TEST_SUITE(row_index)

BOOST_AUTO_TEST_CASE(finds_rows_at_any_density) {
  Random random(1);
  for (const int64_t count : {0, 1, 2, 33, 1000, 40000}) {
    for (const int64_t spread : {1, 10, 100, 1000000}) {
      std::set<int64_t> rows;
      const int64_t first = random.Between(0, int64_t{1} << 33);
      for (int64_t i = 0; i < count; ++i) rows.insert(first + random.Between(0, count * spread));
      CheckAgainstBinarySearch(rows);
    }
  }
}

BOOST_AUTO_TEST_CASE(finds_clustered_and_evenly_spaced_rows) {
  for (const int64_t step : {int64_t{1}, int64_t{1} << 32}) {
    std::set<int64_t> rows{int64_t{1} << 50};
    for (int64_t i = 0; i < 5000; ++i) rows.insert(i * step);
    CheckAgainstBinarySearch(rows);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
