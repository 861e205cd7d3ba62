// What only the emulator can show of the GPU path: failures, full devices and overlap.
#include <future>
#include <numeric>

#include "mxpool/functions.h"
#include "mxpool/nd.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/chunk_reader.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/read/upload.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/sparse/row_sparse.h"
#include "storage/device/cuda/runtime.h"
#include "tests/cuda_emulator/machine.h"
#include "tests/cuda_emulator/memory.h"
#include "tests/cuda_emulator/setting.h"
#include "tests/ops/reference.h"

namespace mxpool {
namespace {

constexpr int kOutOfMemory = 2;
constexpr int kIllegalAddress = 700;
constexpr int kUnknown = 999;

Indices Read(const ExprPtr& expr) {
  Indices values(expr->shape().size());
  ReadInto(Cast(expr, DType::kInt64), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

// Goes through every kind of call: pages, kernels, CUB, both directions, and a second GPU.
bool JobIsRight() {
  constexpr int64_t kWidth = 2101;
  const Context gpu = Context::Gpu();
  const DenseArray ramp = Arange(gpu, DType::kInt32, 0, 3 * kWidth, 1, 1);
  const NDArray table = ToRowSparse(Stored(ramp.View(0, Shape{3, kWidth})), gpu);
  const NDArray on_host = ToSparse(table, StorageType::kRowSparse, DType::kFloat32, Context::Cpu());
  const NDArray ids(ToDevice({2, 0, 2}, gpu));
  Indices expected;
  for (const int64_t id : {2, 0, 2}) {
    for (int64_t column = 0; column < kWidth; ++column) expected.push_back(id * kWidth + column);
  }
  const ExprPtr fetched = nd::Embedding(ids, on_host)->Snapshot();
  const DenseArray moved = Materialize(nd::Embedding(ids, table)->Snapshot(), Context::Gpu(1));
  return Read(fetched) == expected && Read(Stored(moved)) == expected;
}

void EmptyCaches() {
  for (const Context context : {Context::Cpu(), Context::Gpu(0), Context::Gpu(1)}) {
    Pool::Get(context).EmptyCache();
    BOOST_REQUIRE(Pool::Get(context).stats().committed == 0);
  }
}

// As another library would: on the legacy stream, and behind enough work to lose any race.
void FillLate(const DenseArray& array, int byte) {
  const CurrentDevice current(array.context().id);
  for (int i = 0; i <= 100; ++i) {
    MXPOOL_CUDA(cudaMemsetAsync, array.data(), i < 100 ? 99 : byte, array.bytes(),
                cudaStreamLegacy);
  }
}

void CheckOrderAfterLegacyStream(NDArray& shared, const DenseArray& memory) {
  FillLate(memory, 1);
  BOOST_TEST(Read(shared.Snapshot()) == Indices({1, 1}));
  FillLate(memory, 2);
  BOOST_TEST(Read(Stored(Materialize(shared.Snapshot(), Context::Gpu()))) == Indices({2, 2}));
  FillLate(memory, 3);
  BOOST_TEST(Read(Stored(ResolveIds("take", shared, 100, IdMode::kClip, Context::Gpu()))) ==
             Indices({3, 3}));

  ChunkReader chunks(shared.Snapshot());
  FillLate(memory, 4);
  const Chunk chunk = chunks.Next().value_or(Chunk{});
  BOOST_TEST(static_cast<int>(*chunk.values) == 4);

  const NDArray fives(ToDevice(std::vector<uint8_t>{5, 5}, Shape{2}, DType::kUint8));
  FillLate(memory, 0);
  CopyInto(fives, shared);
  Device::Get(Context::Gpu()).Synchronize();
  BOOST_TEST(Read(shared.Snapshot()) == Indices({5, 5}));
}

bool IsReachedFrom(int gpu, const DenseArray& array) {
  return cuda_emulator::IsDeviceMemory(array.data(), array.bytes(), gpu);
}

// How far one of the emulator's counters moves.
template <typename Work>
int64_t Count(const char* counter, const Work& work) {
  const int64_t before = cuda_emulator_get(counter);
  work();
  return cuda_emulator_get(counter) - before;
}

// Of the host's budget. It gives uploads their smallest slots, of 1 MiB.
constexpr size_t kRoomForSmallSlots = 24 * kMiB;

Indices Ramp(size_t bytes) {
  Indices ramp(bytes / sizeof(int64_t));
  std::iota(ramp.begin(), ramp.end(), 0);
  return ramp;
}

// The same int64 values on the GPU, as they arrive or by way of kernels.
ExprPtr UploadOf(const DenseArray& source, bool feeds_a_kernel) {
  const ExprPtr arrived = Upload(Stored(source), Context::Gpu());
  return feeds_a_kernel ? Cast(Cast(arrived, DType::kInt32), DType::kInt64) : arrived;
}

bool HasVirtualMemory(boost::unit_test::test_unit_id /*test*/) {
  return cuda_emulator_get("virtual_memory") != 0;
}

struct LargePool {
  // Random requests, of which a few are live at a time and none at the end.
  void Churn(uint64_t seed, int steps, size_t most_bytes) const {
    Random random(seed);
    std::vector<void*> blocks(6);
    for (int step = 0; step < steps; ++step) {
      void*& block = blocks[random.Between(0, 5)];
      pool->Free(block, stream);
      block = pool->TryAllocate(random.Between(1, static_cast<int64_t>(most_bytes)), stream);
    }
    for (void* block : blocks) pool->Free(block, stream);
  }

  Device& device = Device::Get(Context::Gpu());
  Stream& stream = device.stream(kComputeStream);
  const size_t large = device.pages().large_page_size();
  const int64_t others = cuda_emulator_get("device_bytes");
  const std::unique_ptr<Pool> pool = std::make_unique<Pool>(device, nullptr, 8 * large, "a test's");
};

BOOST_AUTO_TEST_SUITE(gpu_path)

// First, while the GPU has not started.
BOOST_AUTO_TEST_CASE(a_failure_at_each_call_of_the_start_can_be_retried) {
  int64_t call = 1;
  for (;; ++call) {
    const Setting failure("fail_in", call);
    if (ErrorOf([] { Device::Get(Context::Gpu()); }).empty()) break;
    BOOST_REQUIRE(cuda_emulator_get("streams") == 0);
  }
  BOOST_TEST(call > 10);
}

// Second, while no kernel has been launched.
BOOST_AUTO_TEST_CASE(every_kernel_is_loaded_when_its_gpu_starts) {
  Device::Get(Context::Gpu(1));
  const int64_t loads = cuda_emulator_get("lazy_loads");
  BOOST_TEST(JobIsRight());
  // The search for bad ids has other kernels for many ids.
  const NDArray many(ToDevice(Indices(10000, 1), Context::Gpu()));
  BOOST_CHECK_THROW(ResolveIds("take", many, 1, IdMode::kRaise, Context::Gpu()), OutOfRange);
  const nd::Array ones(std::vector<float>(9 * 1100, 1), {1100, 9}, Context::Gpu());
  const nd::Array scores = nd::Invoke("dot", {ones, ones}, {{"transpose_b", "True"}})[0];
  const nd::Array rows =
      nd::Invoke("slice_axis", {scores}, {{"axis", "0"}, {"begin", "0"}, {"end", "40"}})[0];
  const nd::Array best = nd::Invoke("topk", nd::Invoke("softmax", {rows}), {{"k", "100"}})[0];
  BOOST_TEST(nd::Invoke("sum", {best})[0].ToVector<float>()[0] == 40 * 4950);
  BOOST_TEST(cuda_emulator_get("lazy_loads") == loads);
}

BOOST_AUTO_TEST_CASE(a_failure_at_each_call_throws_leaks_nothing_and_passes) {
  BOOST_REQUIRE(JobIsRight());
  EmptyCaches();
  const int64_t device_bytes = cuda_emulator_get("device_bytes");
  const Budget several_tiles(Context::Cpu(), 256 * kKiB);
  for (const int code : {kUnknown, kOutOfMemory}) {
    const Setting error("fail_with", code);
    int64_t thrown = 0;
    int64_t absorbed = 0;
    for (int64_t call = 1;; ++call) {
      BOOST_TEST_INFO_SCOPE("call " << call << " fails with " << code);
      bool right = false;
      cuda_emulator_set("fail_in", call);
      const std::string message = ErrorOf([&] {
        right = JobIsRight();
        Pool::Get(Context::Gpu()).EmptyCache();
      });
      const bool was_reached = cuda_emulator_get("fail_in") == 0;
      cuda_emulator_set("fail_in", 0);
      if (!was_reached) break;
      // A failed wait or restore in a destructor cannot throw, and a lack of memory may be retried.
      BOOST_REQUIRE(right || !message.empty());
      BOOST_REQUIRE(!Mentions(message, "sticky"));
      ++(message.empty() ? absorbed : thrown);
      EmptyCaches();
      BOOST_REQUIRE(cuda_emulator_get("device_bytes") == device_bytes);
      BOOST_REQUIRE(cuda_emulator_get("pinned_bytes") == 0);
      BOOST_REQUIRE(cuda_emulator_get("reserved_bytes") == 0);
      BOOST_REQUIRE(Read(Stored(Arange(Context::Gpu(), DType::kInt8, 5, 7, 1, 1))) ==
                    Indices({5, 6}));
      EmptyCaches();
    }
    BOOST_TEST(thrown > 150);
    BOOST_TEST(absorbed < thrown / 5);
  }
}

BOOST_AUTO_TEST_CASE(a_sticky_error_says_so_and_spares_the_host) {
  const Setting restore("sticky_error", 0);
  const Setting error("fail_with", kIllegalAddress);
  const Setting failure("fail_in", 40);
  BOOST_TEST(Mentions(ErrorOf(JobIsRight), "sticky"));
  BOOST_TEST(Mentions(ErrorOf(JobIsRight), "until the process restarts"));
  BOOST_TEST(Read(Stored(ToDevice({4, 2}, Context::Cpu()))) == Indices({4, 2}));
}

BOOST_AUTO_TEST_CASE(a_thread_keeps_its_context_or_its_lack_of_one) {
  CUctx_st created{0};
  for (CUcontext own : {CUcontext{}, &created, cuda_emulator::PrimaryContext(1)}) {
    const auto job = [own] {
      if (own != nullptr) cuda_emulator::PushContext(own);
      return JobIsRight() && cuda_emulator::PopContext() == own &&
             cuda_emulator::TopContext() == nullptr;
    };
    BOOST_TEST(std::async(std::launch::async, job).get());
  }
}

BOOST_AUTO_TEST_CASE(launches_work_on_a_device_that_is_full) {
  BOOST_REQUIRE(JobIsRight());
  const Setting full("outside", cuda_emulator_get("capacity"));
  BOOST_TEST(JobIsRight());
}

BOOST_AUTO_TEST_CASE(the_pool_leaves_headroom_whatever_its_budget) {
  Device& device = Device::Get(Context::Gpu());
  const auto spare = static_cast<int64_t>(device.memory().free - device.headroom());
  const Setting nearly_full("outside", spare - 21 * static_cast<int64_t>(kMiB));
  const auto pool = std::make_unique<Pool>(device, nullptr, 64 * kGiB, "a test's");
  int granted = 0;
  while (pool->TryAllocate(2 * kMiB, device.stream(kComputeStream)) != nullptr) ++granted;
  BOOST_TEST(granted == 10);
}

BOOST_AUTO_TEST_CASE(computing_a_tile_overlaps_copying_the_one_before) {
  Indices row(4096);
  std::iota(row.begin(), row.end(), 0);
  const ExprPtr rows = Broadcast(Stored(ToDevice(row, Context::Gpu())), Shape{64, 4096});
  const Budget many_tiles(Context::Cpu(), 512 * kKiB);
  const int64_t before = cuda_emulator_get("overlaps");
  const Indices values = Read(rows);
  BOOST_TEST(cuda_emulator_get("overlaps") > before);
  for (size_t i = 0; i < values.size(); ++i) BOOST_REQUIRE(values[i] == row[i % 4096]);
}

BOOST_AUTO_TEST_CASE(an_abandoned_read_ends_its_copies_before_their_memory_goes) {
  const ExprPtr rows = Broadcast(Stored(ToDevice({1, 2}, Context::Gpu())), Shape{100000, 2});
  const Budget many_tiles(Context::Cpu(), 256 * kKiB);
  for (int attempt = 0; attempt < 10; ++attempt) {
    BOOST_REQUIRE(ChunkReader(rows).Next().has_value());
    Pool::Get(Context::Cpu()).EmptyCache();
    BOOST_REQUIRE(ErrorOf([] { Device::Get(Context::Gpu()).Synchronize(); }).empty());
  }
}

BOOST_AUTO_TEST_CASE(steady_state_makes_no_driver_call_and_moved_pages_are_reused) {
  Device& device = Device::Get(Context::Gpu());
  Stream& stream = device.stream(kComputeStream);
  const auto pool = std::make_unique<Pool>(device, nullptr, 8 * kMiB, "a test's");
  void* first = pool->Allocate(4 * kMiB, stream);
  pool->Allocate(2 * kMiB, stream);
  pool->Free(first, stream);
  const int64_t calls = cuda_emulator_get("calls");
  for (int i = 0; i < 100; ++i) pool->Free(pool->Allocate(3 * kMiB, stream), stream);
  BOOST_TEST(cuda_emulator_get("calls") == calls);

  const int64_t pages = cuda_emulator_get("pages_created");
  pool->Allocate(6 * kMiB, stream);
  BOOST_TEST(cuda_emulator_get("pages_created") - pages == cuda_emulator_get("virtual_memory"));
}

BOOST_AUTO_TEST_CASE(shared_memory_is_used_after_the_legacy_streams_work) {
  const auto calls_of_a_read = [own = Stored(ToDevice(Indices{1, 2}))] {
    return Count("calls", [&] { Read(own); });
  };
  calls_of_a_read();
  const int64_t unshared = calls_of_a_read();
  {
    NDArray lent(DenseArray(Context::Gpu(), Shape{2}, DType::kUint8, "a test"));
    CheckOrderAfterLegacyStream(lent, *lent.Export());
  }
  {
    const DenseArray theirs(Context::Gpu(), Shape{2}, DType::kUint8, "a test");
    Device::Get(Context::Gpu()).Synchronize();
    NDArray borrowed(DenseArray::Borrow(Context::Gpu(), theirs.shape(), theirs.dtype(),
                                        theirs.data(), theirs.buffer(), false));
    CheckOrderAfterLegacyStream(borrowed, theirs);
  }
  BOOST_TEST(calls_of_a_read() == unshared);
}

BOOST_AUTO_TEST_CASE(pages_open_to_peers_once_memory_is_lent,
                     *boost::unit_test::precondition(HasVirtualMemory)) {
  const auto make = [] { return DenseArray(Context::Gpu(1), Shape{5 << 20}, DType::kInt8, ""); };
  const DenseArray earlier = make();
  BOOST_TEST(!IsReachedFrom(0, earlier));
  BOOST_TEST(IsReachedFrom(0, *NDArray(make()).Export()));
  BOOST_TEST(IsReachedFrom(0, earlier));
  Pool::Get(Context::Gpu(1)).EmptyCache();
  const DenseArray later = make();
  BOOST_TEST(IsReachedFrom(0, later));

  const Setting refusal("refuses_peers", 1);
  const DenseArray refused = make();
  BOOST_TEST((IsReachedFrom(1, refused) && !IsReachedFrom(0, refused)));
}

BOOST_AUTO_TEST_CASE(the_host_waits_for_an_upload_only_to_reuse_a_slot_and_at_the_end) {
  const Indices ramp = Ramp(10 * kMiB);
  for (const Context home : {Context::Cpu(), Context::Pinned()}) {
    EmptyCaches();
    const DenseArray source = ToDevice(ramp, home);
    const Budget small_slots(Context::Cpu(), source.bytes() + kRoomForSmallSlots);
    for (const bool feeds_a_kernel : {false, true}) {
      const DenseArray target(Context::Gpu(), source.shape(), source.dtype(), "a test");
      const auto upload = [&] { WriteInto(UploadOf(source, feeds_a_kernel), target); };
      BOOST_TEST((Count("launches", upload) > 0) == feeds_a_kernel);
      BOOST_TEST((ToHost<int64_t>(target) == ramp));
      BOOST_TEST(Count("host_waits", upload) <= (home == Context::Pinned() ? 1 : 10 - 4 + 1));
      const int64_t overlaps = Count("upload_overlaps", [&] {
        for (int i = 0; i < 3; ++i) upload();
      });
      BOOST_TEST((overlaps > 0) == feeds_a_kernel);
    }
  }
}

BOOST_AUTO_TEST_CASE(an_upload_waits_for_the_kernels_that_read_its_destination) {
  const Indices ramp = Ramp(kMiB);
  const ExprPtr zeros = Stored(ToDevice(Indices(ramp.size()), Context::Cpu()));
  const DenseArray target = ToDevice(ramp, Context::Gpu());
  DenseArray copy;
  const DenseArray ballast = ToDevice(Indices{1}, Context::Gpu());
  for (int i = 0; i < 100; ++i) copy = Materialize(Stored(ballast), Context::Gpu());
  copy = Materialize(Stored(target), Context::Gpu());
  WriteInto(zeros, target);
  BOOST_TEST((ToHost<int64_t>(copy) == ramp));
}

// The blocks share one scratch, so each must land only after the kernels of the one before.
BOOST_AUTO_TEST_CASE(a_pass_over_a_pinned_table_never_waits_between_its_blocks) {
  const Indices ramp = Ramp(12 * kMiB);
  const ExprPtr table = Upload(Stored(ToDevice(ramp, Context::Pinned())), Context::Gpu());
  const ExprPtr narrowed = Cast(table, DType::kInt32);
  const DenseArray target(Context::Gpu(), table->shape(), DType::kInt32, "a test");
  const auto pass = [&] {
    const Plan plan(*narrowed, kMiB, [&](const Region& tile, Survey& survey) {
      return narrowed->Needs(tile, survey);
    });
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      Evaluate(*narrowed, tile.region, target.View(tile.offset, {tile.size}).data(), workspace);
    });
  };
  pass();
  BOOST_TEST((ToHost<int32_t>(target) == std::vector<int32_t>(ramp.begin(), ramp.end())));
  BOOST_TEST(Count("host_waits", pass) == 1);
}

BOOST_AUTO_TEST_CASE(an_upload_does_without_slots_where_a_budget_has_no_room_for_them) {
  const Indices ramp = Ramp(4 * kMiB);
  for (const Context tight : {Context::Cpu(), Context::Gpu()}) {
    EmptyCaches();
    const DenseArray source = ToDevice(ramp, Context::Cpu());
    const Budget little_room(tight, 16 * kMiB);
    const int64_t pinnings = Count("pinnings", [&] {
      BOOST_TEST((ToHost<int64_t>(Materialize(UploadOf(source, true), Context::Gpu())) == ramp));
    });
    BOOST_TEST(pinnings == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_failed_upload_ends_its_copies_before_their_memory_goes) {
  EmptyCaches();
  const Indices ramp = Ramp(5 * kMiB);
  const DenseArray source = ToDevice(ramp, Context::Cpu());
  const Budget small_slots(Context::Cpu(), source.bytes() + kRoomForSmallSlots);
  const Setting error("fail_with", kOutOfMemory);
  Stream& link = Device::Get(Context::Gpu()).stream(kUploadStream);
  for (const bool feeds_a_kernel : {false, true}) {
    bool was_reached = true;
    for (int64_t call = 1; was_reached; ++call) {
      BOOST_TEST_INFO_SCOPE("call " << call << " fails");
      const DenseArray target(Context::Gpu(), source.shape(), source.dtype(), "a test");
      cuda_emulator_set("fail_in", call);
      const bool threw =
          !ErrorOf([&] { WriteInto(UploadOf(source, feeds_a_kernel), target); }).empty();
      was_reached = cuda_emulator_get("fail_in") == 0;
      cuda_emulator_set("fail_in", 0);
      BOOST_REQUIRE(Count("host_waits", [&] { link.Synchronize(); }) == 0);
      BOOST_REQUIRE(threw || ToHost<int64_t>(target) == ramp);
      BOOST_REQUIRE(Pool::Get(Context::Gpu()).stats().in_use == target.bytes());
      Pool::Get(Context::Cpu()).EmptyCache();
    }
  }
}

BOOST_AUTO_TEST_CASE(a_second_read_in_chunks_pins_nothing) {
  const Setting unset_values("checks_reads", 0);
  const ExprPtr values = Stored(DenseArray(Context::Gpu(), {256 << 20}, DType::kInt8, "a test"));
  const auto read = [&] {
    ChunkReader reader(values);
    std::optional<Chunk> chunk = reader.Next();
    while (chunk) chunk = reader.Next();
  };
  Pool::Get(Context::Cpu()).EmptyCache();
  BOOST_TEST(Count("pinnings", read) > 1);
  BOOST_TEST(Count("pinnings", read) == 0);
}

BOOST_AUTO_TEST_CASE(chunks_that_are_kept_take_little_of_any_budget) {
  const Setting unset_values("checks_reads", 0);
  const ExprPtr values = Stored(DenseArray(Context::Gpu(), {64 << 20}, DType::kInt8, "a test"));
  for (const size_t budget : {64 * kMiB, 256 * kMiB, 64 * kGiB}) {
    const Budget limit(Context::Cpu(), budget);
    std::vector<std::optional<Chunk>> kept(10);
    for (std::optional<Chunk>& chunk : kept) chunk = ChunkReader(values).Next();
    BOOST_TEST(Pool::Get(Context::Cpu()).stats().in_use <= std::min(budget / 8, 128 * kMiB));
  }
}

BOOST_AUTO_TEST_SUITE(large_pages, *boost::unit_test::precondition(HasVirtualMemory))

BOOST_FIXTURE_TEST_CASE(back_all_but_the_ends_of_a_block, LargePool) {
  pool->Allocate(3 * kMiB, stream);
  const int64_t small_in_large = static_cast<int64_t>(large / (2 * kMiB));
  BOOST_TEST(Count("pages_created", [&] { pool->Allocate(6 * large, stream); }) ==
             5 + small_in_large);
}

BOOST_FIXTURE_TEST_CASE(give_way_to_small_ones_on_a_device_that_has_none, LargePool) {
  const Setting scattered("max_handle", 2 * kMiB);
  BOOST_TEST(pool->TryAllocate(8 * large, stream) != nullptr);
}

BOOST_FIXTURE_TEST_CASE(are_not_held_by_a_small_block, LargePool) {
  pool->Free(pool->Allocate(8 * large, stream), stream);
  pool->Allocate(kMiB, stream);
  pool->SetBudget(2 * kMiB);
  BOOST_TEST(cuda_emulator_get("device_bytes") - others == 2 << 20);
}

BOOST_FIXTURE_TEST_CASE(keep_the_device_within_the_budget_at_every_call, LargePool) {
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    cuda_emulator_set("peak_device_bytes", 0);
    Churn(seed, 300, 4 * large);
    BOOST_TEST(cuda_emulator_get("peak_device_bytes") - others ==
               static_cast<int64_t>(pool->budget()));
    BOOST_TEST(cuda_emulator_get("device_bytes") - others ==
               static_cast<int64_t>(pool->stats().committed));
  }
}

BOOST_FIXTURE_TEST_CASE(settle_into_a_steady_state_without_driver_calls, LargePool) {
  pool->SetBudget(64 * large);
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    pool->EmptyCache();
    for (int warm_up = 0; warm_up < 2; ++warm_up) Churn(seed, 40, 4 * large);
    BOOST_TEST(Count("calls", [&] { Churn(seed, 40, 4 * large); }) == 0);
  }
}

BOOST_FIXTURE_TEST_CASE(leak_nothing_whichever_call_fails, LargePool) {
  for (const int code : {kUnknown, kOutOfMemory}) {
    const Setting error("fail_with", code);
    bool was_reached = true;
    for (int64_t call = 1; was_reached; ++call) {
      BOOST_TEST_INFO_SCOPE("call " << call << " fails with " << code);
      cuda_emulator_set("fail_in", call);
      ErrorOf([&] {
        for (const size_t bytes : {2 * large + kMiB, large + kMiB}) {
          pool->Free(pool->Allocate(bytes, stream), stream);
        }
      });
      was_reached = cuda_emulator_get("fail_in") == 0;
      cuda_emulator_set("fail_in", 0);
      pool->EmptyCache();
      BOOST_REQUIRE(cuda_emulator_get("device_bytes") == others);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
