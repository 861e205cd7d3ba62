#include "ops/engine/read/tile_reader.h"

#include <utility>

#include "ops/engine/region/copy.h"

namespace mxpool {

TileReader::TileReader(ExprPtr expr, size_t max_tile_bytes, ChooseLanding land)
    : expr_(std::move(expr)),
      land_(std::move(land)),
      plan_(*expr_,
            expr_->context().is_gpu() ? std::min(max_tile_bytes, kGpuTileBytes) : max_tile_bytes,
            [this](const Region& tile, Survey& survey) { return Needs(tile, survey); }),
      workspace_(plan_.workspace()) {
  if (!expr_->context().is_gpu() || tiles().num_tiles() == 0) return;
  Device& device = Device::Get(expr_->context());
  const Region largest = tiles()[0].region;
  const bool in_place = expr_->AllInPlace() != nullptr;
  for (int i = 0; i < SlotsFor(largest); ++i) {
    if (!in_place) slots_[i].device = workspace_.Take(expr_->BytesOf(largest));
    slots_[i].staging = workspace_.TakeStaging(expr_->BytesOf(largest));
    slots_[i].arrived = device.NewEvent();
  }
  // A single tile has nothing to overlap with, so it skips the wait between two streams.
  copies_ = &device.stream(SlotsFor(largest) > 1 ? kDownloadStream : kComputeStream);
}

TileReader::~TileReader() {
  if (submitted_ > delivered_) copies_->Drain();
}

int TileReader::SlotsFor(const Region& tile) const {
  return SizeOf(tile) < expr_->shape().size() ? 2 : 1;
}

Scratch TileReader::Needs(const Region& tile, Survey& survey) const {
  const Scratch values = Scratch::Local(expr_->BytesOf(tile));
  const bool in_place = expr_->AllInPlace() != nullptr;
  Scratch scratch = expr_->Needs(tile, survey);
  if (!expr_->context().is_gpu()) return land_ || in_place ? scratch : scratch + values;
  for (int i = 0; i < SlotsFor(tile); ++i) scratch += {in_place ? 0 : values.local, values.local};
  return scratch;
}

const std::byte* TileReader::Next(Tile& tile) {
  if (delivered_ == tiles().num_tiles()) {
    if (!land_) expr_->CheckFiles();  // the caller may have read the last tile in its file
    return nullptr;
  }
  CheckInterrupt();
  tile = tiles()[delivered_];
  const std::byte* values = nullptr;
  if (expr_->context().is_gpu()) {
    workspace_.stream().WaitForSharers();  // the caller has run since the last tile
    while (submitted_ < std::min(delivered_ + 2, tiles().num_tiles())) Submit(submitted_++);
    values = Collect(delivered_, tile);
  } else {
    values = ComputeOnHost(tile);
  }
  ++delivered_;
  expr_->CheckFiles();
  return values;
}

const std::byte* TileReader::ComputeOnHost(const Tile& tile) {
  Workspace workspace = workspace_;
  if (!land_) return Read(*expr_, tile.region, workspace);
  std::byte* values = land_(tile).data;
  Evaluate(*expr_, tile.region, values, workspace);
  return values;
}

// The slot is free: the host has already waited for the copy that last used it.
void TileReader::Submit(int64_t number) {
  const Tile tile = tiles()[number];
  Slot& slot = slots_[number % 2];
  slot.landing = land_ ? land_(tile) : Landing{};
  const std::byte* values = expr_->InPlace(tile.region);
  if (values == nullptr) {
    Evaluate(*expr_, tile.region, slot.device, workspace_);
    values = slot.device;
  }
  if (copies_ != &workspace_.stream()) copies_->WaitFor(workspace_.stream());
  copies_->StartDownload(slot.landing.pinned ? slot.landing.data : slot.staging, values,
                         expr_->BytesOf(tile.region));
  slot.arrived->Record(*copies_);
}

const std::byte* TileReader::Collect(int64_t number, const Tile& tile) {
  const Slot& slot = slots_[number % 2];
  slot.arrived->Synchronize();
  if (slot.landing.data == nullptr) return slot.staging;
  if (!slot.landing.pinned)
    CopyOnHost(slot.staging, slot.landing.data, expr_->BytesOf(tile.region));
  return slot.landing.data;
}

}  // namespace mxpool
