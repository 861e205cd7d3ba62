#include "ops/families/search/item_index.h"

#include <thread>

#include "ops/engine/expr/stored.h"
#include "tests/support.h"

namespace mxpool {
namespace {

constexpr int64_t kIndexDepth = 33;

DenseArray RowsOfOneValue(int64_t rows, float value) {
  return ToDevice(std::vector<float>(rows * kIndexDepth, value), {rows, kIndexDepth},
                  DType::kFloat32, Context::Cpu());
}

IndexItems ItemsOfOneValue(const std::vector<int64_t>& ids, float value) {
  return {Stored(RowsOfOneValue(static_cast<int64_t>(ids.size()), value)),
          ToDevice(ids, Context::Cpu()), std::nullopt, std::nullopt, std::nullopt};
}

BOOST_AUTO_TEST_SUITE(concurrency)

BOOST_AUTO_TEST_CASE(a_version_of_an_index_outlives_later_writes) {
  const std::vector<int64_t> ids{3, 1100, 2049};
  const ItemIndex first({Stored(RowsOfOneValue(2050, 0.5F)), {}, {}, {}, {}});
  const ItemIndex second = first.With(ItemsOfOneValue(ids, 1));
  ItemIndex latest = second;
  std::thread writer([&] {
    for (int value = 2; value < 50; ++value)
      latest = latest.With(ItemsOfOneValue(ids, static_cast<float>(value)));
  });
  const auto finds = [&](const ItemIndex& index, const std::vector<int64_t>& best, float value) {
    const Best found = index.TopK(RowsOfOneValue(1, 1), 3, std::nullopt, std::nullopt);
    return ToHost<int64_t>(found.indices) == best &&
           ToHost<float>(found.values) == std::vector<float>(3, value * kIndexDepth);
  };
  for (int round = 0; round < 10; ++round) {
    BOOST_TEST(finds(first, {0, 1, 2}, 0.5F));
    BOOST_TEST(finds(second, ids, 1));
  }
  writer.join();
  BOOST_TEST(finds(latest, ids, 49));
  BOOST_TEST(latest.segments() == 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
