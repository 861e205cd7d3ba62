#pragma once

#include <array>
#include <functional>
#include <memory>

#include "ops/engine/plan/planner.h"

namespace mxpool {

// Delivers an expression's values to the host, tile by tile, in row-major order. On a GPU, the
// next tile is computed and copied while this one is still being copied or consumed.
class TileReader {
 public:
  // Host memory for a tile. It must stay valid until the tile is delivered or the reader is gone.
  struct Landing {
    std::byte* data = nullptr;
    bool pinned = false;
  };
  using ChooseLanding = std::function<Landing(const Tile&)>;

  // Long enough for the link's full speed, and short enough to start the overlap soon.
  static constexpr size_t kGpuTileBytes = 16 * kMiB;

  // Without `land`, tiles come in the reader's own memory, valid until the next call.
  TileReader(ExprPtr expr, size_t max_tile_bytes, ChooseLanding land = nullptr);
  TileReader(const TileReader&) = delete;
  TileReader& operator=(const TileReader&) = delete;
  ~TileReader();

  const Tiling& tiles() const { return plan_.tiles(); }

  // The next tile's values, or null after the last. After an exception the reader must not be used.
  const std::byte* Next(Tile& tile);

 private:
  struct Slot {
    std::byte* device = nullptr;
    std::byte* staging = nullptr;
    Landing landing;
    std::unique_ptr<Event> arrived;
  };

  Scratch Needs(const Region& tile, Survey& survey) const;
  int SlotsFor(const Region& tile) const;
  const std::byte* ComputeOnHost(const Tile& tile);
  void Submit(int64_t number);
  const std::byte* Collect(int64_t number, const Tile& tile);

  ExprPtr expr_;
  ChooseLanding land_;
  Plan plan_;
  Workspace workspace_;
  std::array<Slot, 2> slots_;
  Stream* copies_ = nullptr;
  int64_t submitted_ = 0;
  int64_t delivered_ = 0;
};

}  // namespace mxpool
