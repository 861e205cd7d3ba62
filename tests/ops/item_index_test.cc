#include <thread>

#include "mxpool/search.h"
#include "ops/families/search/nearest.h"
#include "tests/support.h"

namespace mxpool {
namespace {

constexpr int64_t kIndexDepth = 33;

nd::Array RowsOfOneValue(int64_t rows, float value) {
  return {std::vector<float>(rows * kIndexDepth, value), {rows, kIndexDepth}};
}

BOOST_AUTO_TEST_SUITE(concurrency)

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
