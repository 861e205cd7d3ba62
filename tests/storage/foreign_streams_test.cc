// The C interface on a GPU, with streams that the pool did not make.
#include "mxpool/c_api.h"
#include "storage/device/cuda/runtime.h"
#include "tests/cuda_emulator/setting.h"
#include "tests/cuda_emulator/streams.h"
#include "tests/support.h"

namespace mxpool {
namespace {

constexpr size_t kBlock = 4 * kMiB;

struct WithStreams {
  WithStreams() {
    cuda_emulator_set("marks_blocks", 0);  // a real GPU's relay does nothing but wait
    for (cudaStream_t& stream : streams)
      MXPOOL_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    result = Allocate(streams[0], 8);
  }
  ~WithStreams() {
    Free(result, streams[0]);
    mxpool_empty_cache();
    BOOST_TEST(pool.stats().committed == 0U);
    for (cudaStream_t stream : streams) IgnoreFailure(cudaStreamDestroy(stream));
    cuda_emulator_set("marks_blocks", 1);
  }

  void* Allocate(cudaStream_t stream, size_t bytes = kBlock) const {
    void* block = mxpool_allocate(client, 0, bytes, stream);
    BOOST_REQUIRE_MESSAGE(block != nullptr, mxpool_last_error());
    return block;
  }
  void Free(void* block, cudaStream_t stream) const {
    BOOST_TEST(mxpool_free(client, 0, block, stream) == 1);
  }
  static void Fill(void* block, int value, cudaStream_t stream) {
    MXPOOL_CUDA(cudaMemsetAsync, block, value, 8, stream);
  }
  // Says that both streams last, as PyTorch's adapter does, so that their frees are put off.
  void HoldStreams() const {
    for (cudaStream_t stream : streams) BOOST_TEST(mxpool_record_stream(0, result, stream) == 0);
  }
  // Queues work that reads the block.
  void CopyToResult(void* block, cudaStream_t stream) const {
    MXPOOL_CUDA(cudaMemcpyAsync, result, block, 1, cudaMemcpyDeviceToDevice, stream);
  }
  int Result() const {
    pool.device().Synchronize();
    uint8_t value = 0;
    ComputeStream(Context::Gpu()).Download(&value, result, 1);
    return value;
  }

  Pool& pool = Pool::Get(Context::Gpu());
  const CurrentDevice current{0};
  const Budget one_block{Context::Gpu(), kBlock + 2 * kMiB};
  mxpool_client* client = mxpool_get_client("tests");
  cudaStream_t streams[2] = {};
  void* result = nullptr;
};

BOOST_FIXTURE_TEST_SUITE(foreign_streams, WithStreams)

BOOST_AUTO_TEST_CASE(a_block_is_not_reused_or_unmapped_before_its_stream_is_done) {
  for (int round = 1; round <= 80; ++round) {
    if (round == 40) HoldStreams();
    cudaStream_t first = round % 5 == 0 ? cudaStreamLegacy : streams[round % 2];
    cudaStream_t second = streams[1 - round % 2];
    void* block = Allocate(first);
    if (round % 4 < 2 && first != cudaStreamLegacy) mxpool_record_stream(0, block, first);
    Fill(block, round, first);
    MXPOOL_CUDA(cudaStreamSynchronize, first);
    CopyToResult(block, first);
    Free(block, first == cudaStreamLegacy ? nullptr : first);
    if (round % 3 == 0) pool.EmptyCache();
    void* next = Allocate(second);
    Fill(next, 255, second);
    MXPOOL_CUDA(cudaStreamSynchronize, second);
    BOOST_REQUIRE(Result() == round);
    Free(next, second);
  }
}

BOOST_AUTO_TEST_CASE(our_arrays_and_theirs_take_turns_at_one_block) {
  Stream& ours = ComputeStream(Context::Gpu());
  for (int round = 1; round <= 40; ++round) {
    if (round == 20) HoldStreams();
    const uint8_t other = 255;
    void* block = Allocate(streams[0]);
    Fill(block, round, streams[0]);
    CopyToResult(block, streams[0]);
    Free(block, streams[0]);
    ours.StartUpload(DenseArray(Context::Gpu(), Shape{kBlock}, DType::kUint8, "").data(), &other,
                     1);
    if (round % 2 == 0) {
      ours.Synchronize();
    } else {
      block = Allocate(streams[0]);
      Fill(block, round, streams[0]);
      MXPOOL_CUDA(cudaStreamSynchronize, streams[0]);
      ours.Synchronize();
      CopyToResult(block, streams[0]);
      Free(block, streams[0]);
    }
    BOOST_REQUIRE(Result() == round);
  }
}

BOOST_AUTO_TEST_CASE(a_recorded_stream_holds_its_block_back) {
  for (int round = 1; round <= 20; ++round) {
    void* block = Allocate(streams[0]);
    Fill(block, round, streams[0]);
    MXPOOL_CUDA(cudaStreamSynchronize, streams[0]);
    BOOST_TEST(mxpool_record_stream(0, block, streams[1]) == 0);
    CopyToResult(block, streams[1]);
    Free(block, streams[0]);
    void* next = Allocate(streams[0]);
    Fill(next, 255, streams[0]);
    MXPOOL_CUDA(cudaStreamSynchronize, streams[0]);
    BOOST_REQUIRE(Result() == round);
    Free(next, streams[0]);
  }
}

// More of them than there are relays, each destroyed right after its last free.
BOOST_AUTO_TEST_CASE(streams_may_come_and_go) {
  Random random(1);
  std::vector<std::pair<cudaStream_t, void*>> live(6);
  const auto end = [&](cudaStream_t stream, void* anchor) {
    Free(anchor, stream);
    MXPOOL_CUDA(cudaStreamDestroy, stream);
  };
  const auto any = [&] {
    auto& [stream, anchor] = live[random.Between(0, 5)];
    if (stream != nullptr && !random.OneIn(8)) return stream;
    if (stream != nullptr) end(stream, anchor);
    MXPOOL_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    anchor = Allocate(stream, 8);
    if (!random.OneIn(4)) BOOST_TEST(mxpool_record_stream(0, anchor, stream) == 0);
    return stream;
  };
  for (int round = 1; round <= 250; ++round) {
    cudaStream_t first = any();
    void* block = Allocate(first);
    Fill(block, round, first);
    CopyToResult(block, first);
    Free(block, first);
    cudaStream_t second = any();
    block = Allocate(second);
    Fill(block, 255, second);
    MXPOOL_CUDA(cudaStreamSynchronize, second);
    BOOST_REQUIRE(Result() == round);
    Free(block, second);
  }
  for (const auto& [stream, anchor] : live) end(stream, anchor);
}

BOOST_AUTO_TEST_CASE(reuse_never_makes_the_host_wait) {
  Free(Allocate(streams[0]), streams[0]);
  const auto waits = cuda_emulator_get("host_waits");
  for (int round = 0; round < 100; ++round) {
    if (round == 50) HoldStreams();
    Free(Allocate(streams[round % 2]), streams[round % 2]);
  }
  BOOST_TEST(cuda_emulator_get("host_waits") == waits);
}

BOOST_AUTO_TEST_CASE(frees_on_one_stream_make_no_driver_call) {
  HoldStreams();
  for (cudaStream_t stream : {cudaStream_t{}, streams[1]}) {
    Free(Allocate(stream), stream);
    const auto queued = cuda_emulator_get("queued");
    for (int round = 0; round < 10; ++round) {
      auto calls = cuda_emulator_get("calls");
      void* block = Allocate(stream);
      if (stream != nullptr) calls = cuda_emulator_get("calls");  // it asks about a capture
      Free(block, stream);
      BOOST_REQUIRE(cuda_emulator_get("calls") == calls);
    }
    BOOST_TEST(cuda_emulator_get("queued") == queued);
  }
}

BOOST_AUTO_TEST_CASE(streams_that_keep_to_their_own_blocks_never_wait_for_each_other) {
  HoldStreams();
  Free(Allocate(nullptr), nullptr);
  Free(Allocate(streams[0], 8), streams[0]);
  const auto queued = cuda_emulator_get("queued");
  for (int round = 0; round < 10; ++round) {
    Free(Allocate(nullptr), nullptr);
    Free(Allocate(streams[0], 8), streams[0]);
  }
  BOOST_TEST(cuda_emulator_get("queued") == queued);
}

BOOST_AUTO_TEST_CASE(a_failed_call_never_lets_a_block_move_early) {
  HoldStreams();
  bool was_reached = true;
  for (int call = 1; was_reached; ++call) {
    void* block = Allocate(streams[0]);
    Fill(block, call, streams[0]);
    CopyToResult(block, streams[0]);
    Free(block, streams[0]);
    cuda_emulator_set("fail_in", call);
    block = mxpool_allocate(client, 0, kBlock, nullptr);
    was_reached = cuda_emulator_get("fail_in") == 0;
    cuda_emulator_set("fail_in", 0);
    BOOST_TEST((block == nullptr) == was_reached);
    if (block == nullptr) block = Allocate(nullptr);
    Fill(block, 255, cudaStreamLegacy);
    MXPOOL_CUDA(cudaStreamSynchronize, cudaStreamLegacy);
    BOOST_REQUIRE(Result() == call);
    Free(block, nullptr);
  }
}

BOOST_AUTO_TEST_CASE(a_capture_may_free_but_not_allocate) {
  void* block = Allocate(streams[1]);
  cuda_emulator::SetCapturing(streams[1], true);
  BOOST_TEST(mxpool_allocate(client, 0, 8, streams[1]) == nullptr);
  BOOST_TEST(std::string(mxpool_last_error()).find("CUDA graph") != std::string::npos);
  Free(block, streams[1]);
  cuda_emulator::SetCapturing(streams[1], false);
  Free(Allocate(streams[0]), streams[0]);
}

BOOST_AUTO_TEST_CASE(memory_of_a_captured_stream_moves_only_after_the_capture) {
  for (const bool lasts : {false, true}) {
    if (lasts) HoldStreams();
    void* block = Allocate(streams[1]);
    Fill(block, 7, streams[1]);
    MXPOOL_CUDA(cudaStreamSynchronize, streams[1]);
    CopyToResult(block, streams[1]);
    mxpool_record_stream(0, block, streams[1]);
    cuda_emulator::SetCapturing(streams[1], true);
    Free(block, streams[1]);
    if (lasts) {
      BOOST_TEST(mxpool_allocate(client, 0, kBlock, nullptr) == nullptr);
      BOOST_TEST(Mentions(mxpool_last_error(), "after the capture"));
    }
    cuda_emulator::SetCapturing(streams[1], false);
    block = Allocate(nullptr);
    Fill(block, 255, cudaStreamLegacy);
    MXPOOL_CUDA(cudaStreamSynchronize, cudaStreamLegacy);
    BOOST_TEST(Result() == 7);
    Free(block, nullptr);
  }
}

BOOST_AUTO_TEST_CASE(our_own_arrays_hold_no_stream_and_are_not_a_clients_to_free) {
  cudaStream_t brief = nullptr;
  MXPOOL_CUDA(cudaStreamCreateWithFlags, &brief, cudaStreamNonBlocking);
  {
    const DenseArray ours(Context::Gpu(), Shape{8}, DType::kUint8, "a test");
    BOOST_TEST(mxpool_record_stream(0, ours.data(), brief) == 0);
    BOOST_TEST(mxpool_free(client, 0, ours.data(), brief) == 0);
    BOOST_TEST(mxpool_record_stream(0, ours.data(), brief) == 0);
  }
  Free(Allocate(brief), brief);
  MXPOOL_CUDA(cudaStreamDestroy, brief);
  Free(Allocate(nullptr), nullptr);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
