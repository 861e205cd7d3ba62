#include "ops/engine/read/chunk_reader.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "ops/engine/read/tile_reader.h"
#include "storage/base/fork.h"
#include "storage/device/host/host_memory.h"
#include "storage/pool/allocation.h"

namespace mxpool {
namespace {

// At this size, the chunk being written and the chunk being used both stay in cache.
constexpr size_t kHostChunkBytes = 8 * kMiB;
constexpr size_t kChunksPerBudget = 4;
// Two in flight, and two with the caller. Chunks that are kept beyond that are pageable.
constexpr size_t kRecycledChunks = 4;
// Pinning memory costs about as much as copying through it this many times.
constexpr int64_t kLeastTilesToPin = 16;
// Pinned blocks from the pool also serve later reads, so they pay off after fewer tiles.
constexpr int64_t kLeastTilesToPool = 4;
// Callers may keep their chunks forever. So the chunks of all readers together take no more of the
// pool than two readers need, and no more than a small share of its room.
constexpr size_t kMostPooledBytes = 2 * kRecycledChunks * TileReader::kGpuTileBytes;
constexpr size_t kPooledSharesPerRoom = 8;

constexpr NamedOwner kChunkOwner("a block of iter_chunks");

struct ChunkMemory {
  std::shared_ptr<std::byte> bytes;
  bool pinned = false;
};

std::atomic<size_t> pooled_bytes{0};

// A pinned block of the host's pool, if the chunks' share has room for it.
class PooledChunk {
 public:
  static std::shared_ptr<std::byte> TryTake(size_t bytes) {
    const size_t share = Pool::Get(Context::Cpu()).room() / kPooledSharesPerRoom;
    const auto chunk = std::make_shared<PooledChunk>(bytes);
    if (pooled_bytes > std::min(share, kMostPooledBytes)) return nullptr;
    chunk->block_ = TryAllocate(Context::Pinned(), bytes, kChunkOwner);
    if (chunk->block_ == nullptr) return nullptr;
    return {chunk, chunk->block_.get()};
  }

  explicit PooledChunk(size_t bytes) : bytes_(bytes) { pooled_bytes += bytes_; }
  PooledChunk(const PooledChunk&) = delete;
  PooledChunk& operator=(const PooledChunk&) = delete;
  ~PooledChunk() { pooled_bytes -= bytes_; }

 private:
  size_t bytes_;
  Allocation block_;
};

ChunkMemory NewChunkMemory(size_t bytes, bool pin) {
  if (void* pinned = pin ? PinnedPages()->AllocateSegment(bytes) : nullptr) {
    const auto unpin = [](std::byte* memory) {
      try {
        PinnedPages()->FreeSegment(memory);
      } catch (const Error& error) {
        LOG(WARNING) << "mxpool: " << error.what();
      }
    };
    return {{static_cast<std::byte*>(pinned), unpin}, true};
  }
  Pool::AdmitOutsideBudget(bytes, kChunkOwner);
  return {AllocateHostBytes(bytes), false};
}

struct Recycler {
  ResetByFork<std::mutex> mutex;
  std::vector<ChunkMemory> idle;
};

size_t ChunkBytes(Context context) {
  return std::min(context.is_gpu() ? TileReader::kGpuTileBytes : kHostChunkBytes,
                  Pool::Get(Context::Cpu()).budget() / kChunksPerBudget);
}

}  // namespace

class ChunkReader::State {
 public:
  explicit State(const ExprPtr& expr)
      : reader_(expr, ChunkBytes(expr->context()), [this](const Tile&) { return Land(); }) {
    recycler_->idle.reserve(kRecycledChunks);
    if (reader_.tiles().num_tiles() > 0) chunk_bytes_ = expr->BytesOf(reader_.tiles()[0].region);
    if (expr->context().is_gpu()) downloads_ = reader_.tiles().num_tiles();
  }

  std::optional<Chunk> Next() {
    Tile tile;
    if (reader_.Next(tile) == nullptr) return std::nullopt;
    ChunkMemory memory = std::move(in_flight_.front());
    in_flight_.pop_front();
    std::byte* values = memory.bytes.get();
    auto recycle = [memory = std::move(memory), home = std::weak_ptr(recycler_)](std::byte*) {
      if (const std::shared_ptr<Recycler> recycler = home.lock()) {
        const std::lock_guard lock(recycler->mutex);
        if (recycler->idle.size() < kRecycledChunks) recycler->idle.push_back(memory);
      }
    };
    return Chunk{tile.region, {values, std::move(recycle)}};
  }

 private:
  TileReader::Landing Land() {
    ChunkMemory memory;
    {
      const std::lock_guard lock(recycler_->mutex);
      if (!recycler_->idle.empty()) {
        memory = std::move(recycler_->idle.back());
        recycler_->idle.pop_back();
      }
    }
    if (memory.bytes == nullptr) memory = Make();
    in_flight_.push_back(memory);
    return {memory.bytes.get(), memory.pinned};
  }

  ChunkMemory Make() {
    const bool may_pin = num_made_++ < kRecycledChunks;
    if (may_pin && downloads_ >= kLeastTilesToPool) {
      if (auto pooled = PooledChunk::TryTake(chunk_bytes_)) return {std::move(pooled), true};
    }
    return NewChunkMemory(chunk_bytes_, may_pin && downloads_ >= kLeastTilesToPin);
  }

  std::shared_ptr<Recycler> recycler_ = std::make_shared<Recycler>();
  std::deque<ChunkMemory> in_flight_;
  size_t chunk_bytes_ = 0;
  size_t num_made_ = 0;
  int64_t downloads_ = 0;
  TileReader reader_;  // last member, so that its copies finish before their memory is freed
};

ChunkReader::ChunkReader(const ExprPtr& expr) : state_(std::make_unique<State>(expr)) {}

ChunkReader::~ChunkReader() = default;

std::optional<Chunk> ChunkReader::Next() {
  // The lease is released after the last chunk or on a failure, without waiting for the caller to
  // drop the reader.
  std::unique_ptr<State> state = std::move(state_);
  std::optional<Chunk> chunk = state != nullptr ? state->Next() : std::nullopt;
  if (chunk) state_ = std::move(state);
  return chunk;
}

}  // namespace mxpool
