#include "ops/engine/read/consumers.h"

#include "ops/engine/read/column_blocks.h"
#include "ops/engine/read/tile_reader.h"
#include "ops/engine/read/upload.h"

namespace mxpool {

void ReadInto(const ExprPtr& expr, std::byte* out, bool pinned) {
  const size_t element = SizeOf(expr->dtype());
  TileReader reader(InColumnBlocks(expr), Plan::kLargestTile, [&](const Tile& tile) {
    return TileReader::Landing{out + tile.offset * element, pinned};
  });
  for (Tile tile; reader.Next(tile) != nullptr;) {
  }
}

void WriteInto(const ExprPtr& expr, const DenseArray& out) {
  CHECK(expr->shape().size() == out.shape().size() && expr->dtype() == out.dtype());
  const size_t element = SizeOf(expr->dtype());
  if (!out.context().is_gpu()) {
    ReadInto(expr, out.data(), out.buffer()->is_pinned());
  } else if (expr->context().is_gpu() && expr->context() != out.context()) {
    // Through the host, which works whether or not the two GPUs can reach each other.
    TileReader reader(expr, Plan::kLargestTile);
    Tile tile;
    while (const std::byte* values = reader.Next(tile)) {
      ComputeStream(out.context())
          .Upload(out.data() + tile.offset * element, values, tile.size * element);
    }
  } else {
    const ExprPtr local = InColumnBlocks(Upload(expr, out.context()));
    const Plan plan(*local, Plan::kLargestTile,
                    [&](const Region& tile, Survey& survey) { return local->Needs(tile, survey); });
    if (local->Is<UploadOp>()) plan.uploader().SkipDeviceSlots();
    plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
      Evaluate(*local, tile.region, out.data() + tile.offset * element, workspace);
    });
    FinishExternalReads(*expr, ComputeStream(out.context()));
  }
}

DenseArray Materialize(const ExprPtr& expr, Context context) {
  const bool computed = expr->AllInPlace() == nullptr;
  DenseArray out(context, ArrayLabel(expr->shape(), expr->dtype(), expr->origin(), computed));
  WriteInto(expr, out);
  return out;
}

DenseArray Materialize(const ExprPtr& expr, Context context, const char* origin) {
  DenseArray out(context, expr->shape(), expr->dtype(), origin);
  WriteInto(expr, out);
  return out;
}

}  // namespace mxpool
