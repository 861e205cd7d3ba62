#include "ops/core/chunk_reader.h"

#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "ops/core/tile_reader.h"
#include "storage/device/host/host_memory.h"

namespace mxpool {
namespace {

// The chunk being written and the one being used then both stay in cache.
constexpr size_t kHostChunkBytes = 8 * kMiB;
constexpr size_t kChunksPerBudget = 4;
// Two in flight, and two with the caller. Chunks that are kept beyond that are pageable.
constexpr size_t kRecycledChunks = 4;
// Pinning memory costs about as much as copying through it this many times.
constexpr int64_t kLeastTilesToPin = 16;

constexpr NamedOwner kChunkOwner("a block of iter_chunks");

struct ChunkMemory {
  std::shared_ptr<std::byte> bytes;
  bool pinned = false;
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
  std::mutex mutex;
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
    pins_ = expr->context().is_gpu() && reader_.tiles().num_tiles() >= kLeastTilesToPin;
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
    if (memory.bytes == nullptr) {
      memory = NewChunkMemory(chunk_bytes_, pins_ && num_made_++ < kRecycledChunks);
    }
    in_flight_.push_back(memory);
    return {memory.bytes.get(), memory.pinned};
  }

  std::shared_ptr<Recycler> recycler_ = std::make_shared<Recycler>();
  std::deque<ChunkMemory> in_flight_;
  size_t chunk_bytes_ = 0;
  size_t num_made_ = 0;
  bool pins_ = false;
  TileReader reader_;  // last, so that its copies end before their memory goes
};

ChunkReader::ChunkReader(const ExprPtr& expr) : state_(std::make_unique<State>(expr)) {}

ChunkReader::~ChunkReader() = default;

std::optional<Chunk> ChunkReader::Next() {
  // The lease goes back at the end, or on a failure, and not when the caller drops the reader.
  std::unique_ptr<State> state = std::move(state_);
  std::optional<Chunk> chunk = state != nullptr ? state->Next() : std::nullopt;
  if (chunk) state_ = std::move(state);
  return chunk;
}

}  // namespace mxpool
