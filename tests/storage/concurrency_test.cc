#include <atomic>
#include <numeric>
#include <thread>

#include "mxpool/functions.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/indexing/selection.h"
#include "storage/device/host/threads.h"
#include "tests/support.h"

namespace mxpool {
namespace {

template <typename Work>
void OnThreads(int count, const Work& work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
  for (std::thread& thread : threads) thread.join();
}

BOOST_AUTO_TEST_SUITE(concurrency)

BOOST_AUTO_TEST_CASE(threads_share_a_pool_while_its_budget_changes) {
  Device& device = Device::Get(TestContext());
  const auto pool = std::make_unique<Pool>(device, nullptr, 16 * kMiB, "a test's");
  std::atomic<int> wrong{0};
  OnThreads(kStreamsPerDevice, [&](int number) {
    Random random(number);
    Stream& stream = device.stream(number);
    for (int64_t step = 0; step < 300; ++step) {
      if (random.OneIn(30)) pool->EmptyCache();
      if (random.OneIn(30)) ErrorOf([&] { pool->SetBudget(random.Between(4, 24) * kMiB); });
      void* block = pool->TryAllocate(random.Size(21) + 8, stream);
      if (block == nullptr) continue;
      const int64_t stamp = step * 10 + number;
      int64_t seen = 0;
      stream.StartUpload(block, &stamp, sizeof(stamp));
      const PoolStats stats = pool->stats();
      stream.Download(&seen, block, sizeof(seen));
      wrong += seen != stamp || stats.committed > stats.budget || !pool->Free(block, stream);
    }
  });
  BOOST_TEST(wrong == 0);
  BOOST_TEST(pool->stats().in_use == 0U);
  BOOST_TEST(pool->stats().num_allocs > 600U);
}

BOOST_AUTO_TEST_CASE(threads_look_up_and_write_one_table) {
  constexpr int64_t kWidth = 40000;
  SetNumThreads(3);
  NDArray table(ToDevice(std::vector<int64_t>(4 * kWidth), Shape{4, kWidth}, DType::kInt64));
  std::atomic<int> wrong{0};
  OnThreads(4, [&](int row) {
    const Selection own{{{{row, 1, 1}, {}}, {Axis::Whole(kWidth), {}}}, Shape{kWidth}};
    for (int64_t value = 1; value <= 10; ++value) {
      const NDArray before = nd::Embedding(NDArray(ToDevice({row, row})), table);
      Assign(table, own, NDArray(ToDevice({value})));
      std::vector<int64_t> seen(2 * kWidth);
      ReadInto(before.Snapshot(), reinterpret_cast<std::byte*>(seen.data()));
      wrong += seen != std::vector<int64_t>(2 * kWidth, value - 1);
    }
  });
  BOOST_TEST(wrong == 0);
}

// ThreadSanitizer cannot follow a child that starts threads, nor AddressSanitizer's allocator one
// that was forked while another thread was inside it.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
BOOST_AUTO_TEST_CASE(a_child_forked_amid_allocations_can_use_the_host) {
  SetNumThreads(2);
  const DenseArray inherited(TestContext(), Shape{100}, DType::kUint8, "a test");
  const auto works_on_host = [] {
    std::vector<int64_t> values(100000);
    std::iota(values.begin(), values.end(), 0);
    const DenseArray array = ToDevice(values, Context::Cpu());
    return ToHost<int64_t>(Materialize(Stored(array), Context::Cpu())) == values;
  };
  std::atomic<bool> done{false};
  std::atomic<int> failed{0};
  OnThreads(3, [&](int number) {
    for (Random random(number); number > 0 && !done;) {
      const DenseArray block(TestContext(), Shape{random.Between(1, 99999)}, DType::kInt8, "");
      failed += !works_on_host();
    }
    for (int forks = 0; number == 0 && forks < 25; ++forks) {
      failed += StatusOfChild([&] {
                  const std::string error = ErrorOf([] { Pool::Get(TestContext()); });
                  return works_on_host() && Mentions(error, "forked") == TestContext().is_gpu();
                }) != 0;
    }
    done = true;
  });
  BOOST_TEST(failed == 0);
}
#endif

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
