// The backend's GPU side, through the interface that libmxnet calls, with MXNet's habits.
#include "ops/engine/region/copy.h"
#include "storage/frameworks/budget.h"
#include "storage/mxnet/backend.h"
#include "storage/mxnet/storage_abi.h"
#include "tests/cuda_emulator/memory.h"
#include "tests/cuda_emulator/setting.h"
#include "tests/support.h"

namespace mxpool {
namespace {

using Handle = mxnet::Storage::Handle;

struct LikeMxnet {
  ~LikeMxnet() {
    storage.ReleaseAll({mxnet::Context::kGPU, 0});
    BOOST_TEST(MxnetBackend::Get().stats().in_use == 0U);
  }

  Handle Alloc(size_t bytes, mxnet::Context::DeviceType type = mxnet::Context::kGPU) {
    Handle handle{nullptr, bytes, {type, 0}};
    storage.Alloc(&handle);
    return handle;
  }

  static int64_t Load(const void* device, Stream& stream) {
    int64_t value = 0;
    stream.Download(&value, device, sizeof(value));
    return value;
  }

  mxnet::Storage& storage = *mxnet::Storage::Get();
  Pool& pool = Pool::Get(Context::Gpu());
  // The backend is never told of these.
  Stream& worker = pool.device().stream(2);
  Stream& copier = pool.device().stream(3);
};

BOOST_FIXTURE_TEST_SUITE(mxnet_storage, LikeMxnet)

BOOST_AUTO_TEST_CASE(each_context_comes_from_its_pool) {
  const Handle on_gpu = Alloc(1000);
  const Handle pinned = Alloc(2000, mxnet::Context::kCPUPinned);
  BOOST_TEST(pool.stats().in_use == 1024U);
  BOOST_TEST(cuda_emulator::IsDeviceMemory(on_gpu.dptr, on_gpu.size, 1));  // for peer copies
  BOOST_TEST(Pool::Get(Context::Cpu()).stats().in_use == 2048U);
  BOOST_TEST(cuda_emulator_get("pinned_bytes") > 0);
  BOOST_TEST(Alloc(0).dptr == nullptr);
  for (const Handle& handle : {on_gpu, pinned, Handle{}}) storage.Free(handle);
  storage.ReleaseAll(on_gpu.ctx);
  BOOST_TEST(pool.stats().committed == 0U);
}

BOOST_AUTO_TEST_CASE(memory_freed_while_in_use_is_neither_reused_nor_unmapped_early) {
  const Handle result = Alloc(8);
  const Budget one_block(Context::Gpu(), 8 * kMiB);
  for (int64_t round = 1; round <= 40; ++round) {
    const Handle scratch = Alloc(4 * kMiB);
    worker.StartUpload(scratch.dptr, &round, sizeof(round));
    Gather(worker, DType::kInt64, static_cast<std::byte*>(scratch.dptr), Shape{1}, {Axis::Whole(1)},
           static_cast<std::byte*>(result.dptr));
    if (round % 2 == 0) {
      storage.Free(scratch);
    } else {
      storage.DirectFree(scratch);
      storage.Free(Alloc(8));
    }
    if (round % 3 == 0) pool.EmptyCache();
    const Handle next = Alloc(4 * kMiB);
    const int64_t other = -round;
    copier.Upload(next.dptr, &other, sizeof(other));
    BOOST_REQUIRE(Load(result.dptr, worker) == round);
    BOOST_REQUIRE(Load(next.dptr, copier) == other);
    storage.Free(next);
  }
  storage.Free(result);
}

BOOST_AUTO_TEST_CASE(our_queued_work_ends_before_mxnet_gets_its_memory) {
  for (int64_t round = 1; round <= 20; ++round) {
    const int64_t ours = -1;
    ComputeStream(Context::Gpu())
        .StartUpload(DenseArray(Context::Gpu(), Shape{1}, DType::kInt64, "").data(), &ours, 8);
    const Handle theirs = Alloc(8);
    worker.Upload(theirs.dptr, &round, sizeof(round));
    pool.device().Synchronize();
    BOOST_REQUIRE(Load(theirs.dptr, worker) == round);
    storage.Free(theirs);
  }
}

BOOST_AUTO_TEST_CASE(scratch_whose_regrowth_is_refused_stays_mxnets) {
  const Budget budget(Context::Gpu(), 8 * kMiB);
  const Handle scratch = Alloc(2 * kMiB);
  storage.DirectFree(scratch);
  BOOST_CHECK_THROW(Alloc(100 * kMiB), OutOfMemory);
  storage.ReleaseAll(scratch.ctx);
  const Handle other = Alloc(2 * kMiB);
  BOOST_TEST(other.dptr != scratch.dptr);
  const int64_t value = 42;
  worker.Upload(scratch.dptr, &value, sizeof(value));
  BOOST_TEST(Load(scratch.dptr, worker) == 42);
  storage.DirectFree(scratch);
  storage.Free(other);
}

// As MXNet does before cuDNN tries its algorithms.
BOOST_AUTO_TEST_CASE(a_direct_free_makes_room_on_the_device) {
  const size_t free = pool.device().memory().free;
  for (const Handle& handle : {Alloc(40 * kMiB), Alloc(8 * kMiB), Alloc(100 * kMiB)})
    storage.DirectFree(handle);
  BOOST_TEST(pool.device().memory().free == free);
  const Budget no_more(Context::Gpu(), 148 * kMiB);
  storage.Free(Alloc(100 * kMiB));
}

BOOST_AUTO_TEST_CASE(scratch_keeps_its_place_in_the_budget_while_it_regrows) {
  const Budget budget(Context::Gpu(), 8 * kMiB);
  const Handle scratch = Alloc(6 * kMiB);
  storage.DirectFree(scratch);
  BOOST_TEST(pool.TryAllocate(4 * kMiB, worker) == nullptr);
  const Setting full("outside", cuda_emulator_get("capacity"));
  BOOST_TEST(Mentions(ErrorOf([&] { Alloc(7 * kMiB); }), "scratch is lost"));
  storage.Free(scratch);
}

BOOST_AUTO_TEST_CASE(a_stale_free_spares_the_block_that_has_its_address_now) {
  const Handle first = Alloc(1000, mxnet::Context::kCPU);
  storage.Free(first);
  const Handle second = Alloc(1000, mxnet::Context::kCPU);
  BOOST_REQUIRE(second.dptr == first.dptr);
  storage.Free(first);
  BOOST_TEST(MxnetBackend::Get().stats().num_stale_frees == 1U);
  BOOST_TEST(MxnetBackend::Get().stats().in_use == 1000U);
  storage.Free(second);
}

BOOST_AUTO_TEST_CASE(the_backends_budget_reaches_a_new_gpu_unless_it_has_its_own) {
  cuda_emulator_set("devices", 3);
  SetClientBudget("64MiB");
  Pool::Get(Context::Gpu(2)).SetBudget(32 * kMiB);
  for (const int id : {1, 2}) {
    Handle handle{nullptr, 8, {mxnet::Context::kGPU, id}};
    storage.Alloc(&handle);
    storage.Free(handle);
    BOOST_TEST(Pool::Get(Context::Gpu(id)).budget() == 64 * kMiB / id);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
