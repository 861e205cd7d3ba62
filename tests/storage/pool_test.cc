// Cases named any_* also hold on a GPU without virtual memory.
#include <map>
#include <memory>
#include <numeric>
#include <set>

#include "ops/engine/region/copy.h"
#include "tests/support.h"

namespace mxpool {
namespace {

struct OwnPool {
  Device& device = Device::Get(TestContext());
  Stream& stream = device.stream(kComputeStream);
  const size_t page = device.pages().page_size();
  const std::unique_ptr<Pool> pool = std::make_unique<Pool>(device, nullptr, 32 * kMiB, "a test's");
};

// Random requests on several streams, beside a model of which bytes and pages are live. Each block
// is stamped by work that is left queued, and the stamp is copied out, queued too, before the free.
class Model : public OwnPool {
 public:
  // Requests go up to 2^size_bits bytes, and budgets to three times that.
  Model(uint64_t seed, bool has_virtual_memory, int size_bits = 24)
      : random_(seed), has_virtual_memory_(has_virtual_memory), size_bits_(size_bits) {
    std::vector<uint8_t> stamps(256);
    std::iota(stamps.begin(), stamps.end(), 0);
    stamps_ = ToDevice(stamps, Shape{256}, DType::kUint8);
    device.Synchronize();
  }

  void Run() {
    for (int step = 0; step < kSteps; ++step) {
      const int64_t action = random_.Between(0, 99);
      if (action < 52) {
        Allocate();
      } else if (action < 94) {
        FreeOne();
      } else if (action < 96) {
        pool->EmptyCache();
        BOOST_REQUIRE(pool->stats().cached == 0);
      } else {
        SetBudget(random_.Between(0, int64_t{3} << size_bits_));
      }
      CheckAccounting();
    }
    while (!live_.empty()) FreeOne();
    pool->EmptyCache();
    BOOST_TEST(pool->stats().committed == 0U);
    BOOST_TEST(pool->stats().num_refusals > 0U);
    device.Synchronize();
    const std::vector<uint8_t> seen = ToHost<uint8_t>(seen_.View(0, Bytes(expected_.size())));
    BOOST_TEST(seen == expected_, boost::test_tools::per_element());
  }

 private:
  static constexpr int kSteps = 1200;

  struct Live {
    size_t bytes;
    uint8_t stamp;
    Stream* stream;
  };

  // The first byte and the last.
  static Region Ends(size_t bytes) { return {{0, static_cast<int64_t>(bytes) - 1, 2}}; }
  static Shape Bytes(size_t bytes) { return {static_cast<int64_t>(bytes)}; }

  size_t LivePages() const {
    size_t pages = 0;
    size_t counted_to = 0;
    for (const auto& [block, live] : live_) {
      const size_t end = CeilDiv(AddressOf(block) + live.bytes, page);
      pages += end - std::max(AddressOf(block) / page, counted_to);
      counted_to = end;
    }
    return pages * page;
  }

  void Allocate() {
    const size_t bytes = (random_.OneIn(4) ? random_.Between(1, int64_t{1} << size_bits_)
                                           : random_.Size(size_bits_)) +
                         1;
    Stream& user = device.stream(static_cast<int>(random_.Between(0, kStreamsPerDevice - 1)));
    const bool must_fit = LivePages() + RoundUp(bytes, page) <= pool->budget();
    std::byte* block = nullptr;
    try {
      block = static_cast<std::byte*>(pool->Allocate(bytes, user));
    } catch (const OutOfMemory& error) {
      BOOST_REQUIRE_MESSAGE(!(must_fit && has_virtual_memory_), error.what());
      BOOST_REQUIRE(error.requested == bytes);
      return;
    }
    BOOST_REQUIRE(AddressOf(block) % 256 == 0);
    const auto above = live_.lower_bound(block);
    BOOST_REQUIRE(above == live_.end() || block + bytes <= above->first);
    BOOST_REQUIRE(above == live_.begin() ||
                  std::prev(above)->first + std::prev(above)->second.bytes <= block);
    const auto stamp = static_cast<uint8_t>(random_.Between(0, 200));
    for (std::byte* end : {block, block + bytes - 1}) {
      Gather(user, DType::kUint8, stamps_.data(), Bytes(256), {{stamp, 1, 1}}, end);
    }
    live_[block] = {bytes, stamp, &user};
  }

  void FreeOne() {
    if (live_.empty()) return;
    const auto chosen =
        std::next(live_.begin(), random_.Between(0, static_cast<int64_t>(live_.size()) - 1));
    const auto [bytes, stamp, user] = chosen->second;
    Gather(*user, DType::kUint8, chosen->first, Bytes(bytes), Ends(bytes),
           seen_.data() + expected_.size());
    expected_.insert(expected_.end(), 2, stamp);
    BOOST_REQUIRE(pool->Free(chosen->first, *user));
    live_.erase(chosen);
  }

  void SetBudget(size_t budget) {
    const size_t before = pool->budget();
    const bool refused = !ErrorOf([&] { pool->SetBudget(budget); }).empty();
    if (has_virtual_memory_) BOOST_REQUIRE(refused == (budget < LivePages()));
    BOOST_REQUIRE(pool->budget() == (refused ? before : budget));
  }

  void CheckAccounting() const {
    size_t in_use = 0;
    for (const auto& entry : live_) in_use += RoundUp<size_t>(entry.second.bytes, 256);
    const PoolStats stats = pool->stats();
    BOOST_REQUIRE(stats.in_use == in_use);
    BOOST_REQUIRE(stats.num_allocs - stats.num_frees == live_.size());
    BOOST_REQUIRE(in_use <= stats.committed && stats.committed <= stats.budget);
    if (has_virtual_memory_) BOOST_REQUIRE(stats.committed - stats.cached == LivePages());
  }

  Random random_;
  bool has_virtual_memory_;
  int size_bits_;
  std::map<std::byte*, Live> live_;
  DenseArray stamps_;
  DenseArray seen_{TestContext(), Shape{int64_t{2} * kSteps}, DType::kUint8, "a test"};
  std::vector<uint8_t> expected_;
};

BOOST_FIXTURE_TEST_SUITE(pool, OwnPool)

BOOST_AUTO_TEST_CASE(whatever_fits_in_pages_is_granted) {
  for (uint64_t seed = 1; seed <= 3; ++seed) Model(seed, true).Run();
}

BOOST_AUTO_TEST_CASE(whatever_fits_in_small_pages_is_granted_among_large_ones) {
  for (uint64_t seed = 4; seed <= 6; ++seed) Model(seed, true, 27).Run();
}

BOOST_AUTO_TEST_CASE(any_sequence_keeps_contents_and_accounts) { Model(9, false).Run(); }

BOOST_AUTO_TEST_CASE(holes_cost_no_budget) {
  std::vector<void*> blocks(16);
  for (void*& block : blocks) block = pool->Allocate(2 * kMiB, stream);
  BOOST_TEST(pool->TryAllocate(1, stream) == nullptr);
  for (size_t i = 0; i < blocks.size(); i += 2) pool->Free(blocks[i], stream);
  BOOST_TEST(pool->TryAllocate(16 * kMiB, stream) != nullptr);
  BOOST_TEST(pool->stats().peak_committed == 32 * kMiB);
}

// On a GPU, one call then unmaps several mappings, of both sizes.
BOOST_AUTO_TEST_CASE(a_run_of_pages_is_given_back_at_once_and_backed_again) {
  constexpr size_t kBytes = 100 * kMiB;
  pool->SetBudget(kBytes);
  for (int64_t round = 1; round <= 2; ++round) {
    auto* block = static_cast<std::byte*>(pool->Allocate(kBytes, stream));
    int64_t last = 0;
    stream.Upload(block + kBytes - sizeof(round), &round, sizeof(round));
    stream.Download(&last, block + kBytes - sizeof(last), sizeof(last));
    BOOST_TEST(last == round);
    pool->Free(block, stream);
    const uint64_t calls = pool->stats().num_page_calls;
    pool->SetBudget(0);
    BOOST_TEST(pool->stats().num_page_calls == calls + 1);
    pool->SetBudget(kBytes);
  }
}

BOOST_AUTO_TEST_CASE(a_small_block_may_use_the_rest_of_a_large_blocks_page) {
  pool->Allocate(32 * kMiB - 1024, stream);
  BOOST_TEST(pool->TryAllocate(1024, stream) != nullptr);
  BOOST_TEST(pool->TryAllocate(1, stream) == nullptr);
}

BOOST_AUTO_TEST_CASE(any_steady_state_asks_the_device_for_nothing) {
  const auto round = [&] {
    Random random(1);
    std::vector<void*> blocks(40);
    for (void*& block : blocks) block = pool->Allocate(random.Size(20), stream);
    for (void* block : blocks) pool->Free(block, stream);
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) round();
  const uint64_t calls = pool->stats().num_page_calls;
  round();
  BOOST_TEST(pool->stats().num_page_calls == calls);
}

BOOST_AUTO_TEST_CASE(any_double_or_foreign_free_is_reported_and_harmless) {
  auto* kept = static_cast<std::byte*>(pool->Allocate(1000, stream));
  void* freed = pool->Allocate(1000, stream);
  int foreign = 0;
  BOOST_TEST(pool->Free(freed, stream));
  BOOST_TEST(!pool->Free(freed, stream));
  BOOST_TEST(!pool->Free(kept + 256, stream));
  BOOST_TEST(!pool->Free(&foreign, stream));
  BOOST_TEST(pool->stats().num_bad_frees == 3U);
  BOOST_TEST(pool->stats().in_use == 1024U);
  const std::set<void*> distinct{kept, pool->Allocate(1000, stream), pool->Allocate(1000, stream)};
  BOOST_TEST(distinct.size() == 3U);
}

BOOST_AUTO_TEST_CASE(any_absurd_request_is_refused) {
  BOOST_TEST(pool->Allocate(0, stream) == nullptr);
  for (const size_t budget : {32 * kMiB, size_t{INT64_MAX}}) {
    pool->SetBudget(budget);
    for (const size_t bytes : {SIZE_MAX, SIZE_MAX / 2, size_t{1} << 48}) {
      BOOST_CHECK_THROW(pool->Allocate(bytes, stream), OutOfMemory);
    }
  }
  BOOST_TEST(pool->stats().committed == 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
