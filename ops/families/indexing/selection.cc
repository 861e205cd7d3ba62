#include "ops/families/indexing/selection.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/read/tile_reader.h"
#include "ops/engine/read/upload.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/take.h"
#include "ops/families/indexing/update.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"

namespace mxpool {
namespace {

// The selection as a region, with a placeholder for each list.
Region RegionOf(const NDArray& array, const Selection& selection) {
  const Shape& shape = array.shape();
  CHECK(array.stype() == StorageType::kDense);
  CHECK_EQ(selection.axes.size(), static_cast<size_t>(shape.rank()));
  Region region;
  for (const auto& [range, list] : selection.axes) {
    Axis axis = list ? Axis::ListedLater(list->shape().size()) : range;
    if (axis.count <= 1) axis.step = 1;
    if (axis.count == 0) axis.start = 0;
    if (!list && axis.count > 0) {
      const int64_t dim = shape[region.size()];
      const __int128 last = axis.start + static_cast<__int128>(axis.step) * (axis.count - 1);
      CHECK(axis.step != 0 && axis.start >= 0 && axis.start < dim && last >= 0 && last < dim);
    }
    region.push_back(axis);
  }
  CHECK_EQ(ShapeOf(region).size(), selection.shape.size());
  return region;
}

// A list for Scatter, in which all but the last of equal indices become kAbsent.
DenseArray DistinctTargets(const NDArray& list, int64_t limit, Context context) {
  DenseArray targets = ResolveIds("index", list, limit, IdMode::kRaise, Context::Cpu());
  auto* index = targets.data_as<int64_t>();
  const int64_t count = targets.shape().size();
  if (std::adjacent_find(index, index + count, std::greater_equal()) != index + count) {
    const DenseArray positions(Context::Cpu(), Shape{count}, DType::kInt64, "sorting an index");
    auto* order = positions.data_as<int64_t>();
    std::iota(order, order + count, 0);
    std::sort(order, order + count, [&](int64_t a, int64_t b) {
      return std::pair(index[a], a) < std::pair(index[b], b);
    });
    for (int64_t i = 1; i < count; ++i) {
      if (index[order[i - 1]] == index[order[i]]) index[order[i - 1]] = kAbsent;
    }
  }
  return context.is_gpu() ? Materialize(Stored(targets), context) : targets;
}

// `values` are on the array's device, or on a GPU while the array is on the host.
void ScatterInto(const ExprPtr& values, const DenseArray& array, const Region& region) {
  Stream& stream = ComputeStream(array.context());
  const auto scatter = [&](const Tile& tile, const std::byte* packed) {
    Region part = region;
    for (int i = 0; i < part.size(); ++i) {
      part[i] = region[i].Part(tile.region[i].start, tile.region[i].count);
    }
    Scatter(stream, array.dtype(), packed, array.data(), array.shape(), part);
  };
  if (!stream.on_gpu()) {
    TileReader reader(values, Plan::kLargestTile);
    for (Tile tile; const std::byte* packed = reader.Next(tile);) scatter(tile, packed);
    return;
  }
  const Plan plan(*values, Plan::kLargestTile,
                  [&](const Region& tile, Survey& survey) { return survey.ToRead(*values, tile); });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    scatter(tile, Read(*values, tile.region, workspace));
  });
  FinishExternalReads(*values, stream);
}

// The last step of `a[i:j] += 1` assigns a view to its own place.
bool LiesAt(const NDArray& value, const NDArray& array, int64_t offset) {
  if (!value.SharesCellWith(array)) return false;
  const std::optional<DenseArray> from = value.StoredValues();
  const std::optional<DenseArray> to = array.StoredValues();
  return from && to && from->data() == to->data() + offset * SizeOf(array.dtype());
}

// Whether `values` reads the borrowed or exported memory of `array`, under any other name.
bool ReadsExternal(const ExprPtr& values, const NDArray& array) {
  if (!array.is_external() || !values->bulk().external) return false;
  const DenseArray target = *array.StoredValues();
  const std::vector<ExprPtr> nodes = InputsFirst(values);
  return std::any_of(nodes.begin(), nodes.end(), [&](const ExprPtr& node) {
    const DenseArray* leaf = StoredArray(*node);
    return leaf != nullptr && AddressOf(leaf->data()) < AddressOf(target.data()) + target.bytes() &&
           AddressOf(target.data()) < AddressOf(leaf->data()) + leaf->bytes();
  });
}

}  // namespace

NDArray Select(const NDArray& array, const Selection& selection) {
  const Region region = RegionOf(array, selection);
  if (const std::optional<int64_t> offset = ContiguousOffset(array.shape(), region)) {
    return array.View(
        SizeOf(region) == 0 ? 0 : *offset, selection.shape,
        [&](const ExprPtr& whole) { return Reshape(Slice(whole, region), selection.shape); });
  }
  Region ranges = region;
  for (int i = 0; i < ranges.size(); ++i) {
    if (ranges[i].list != nullptr) ranges[i] = Axis::Whole(array.shape()[i]);
  }
  ExprPtr chosen = Slice(array.Snapshot(), ranges);
  for (int i = 0; i < ranges.size(); ++i) {
    if (const std::optional<NDArray>& list = selection.axes[i].list) {
      chosen = Simplify(
          Take("take", chosen, i,
               ResolveIds("index", *list, array.shape()[i], IdMode::kRaise, array.context())));
    }
  }
  const Use use = array.is_external() ? Use::kBorrowed
                  : array.is_lazy()   ? Use::kResult
                                      : Use::kPart;
  return NDArray::Result(Reshape(chosen, selection.shape), use, array.bytes());
}

void Assign(NDArray& array, const Selection& selection, const NDArray& value) {
  Region region = RegionOf(array, selection);
  const Context context = array.context();
  const std::optional<int64_t> offset = ContiguousOffset(array.shape(), region);
  std::vector<DenseArray> lists;
  for (int i = 0; i < region.size(); ++i) {
    if (const std::optional<NDArray>& list = selection.axes[i].list) {
      lists.push_back(DistinctTargets(*list, array.shape()[i], context));
      region[i].list = lists.back().data_as<int64_t>();
    }
  }

  // A wrong shape is refused before anything is computed.
  Broadcast(value.Snapshot(), selection.shape);
  if (SizeOf(region) == 0) return;
  const auto update = [&] {
    return offset && value.shape().size() == SizeOf(region) &&
           (LiesAt(value, array, *offset) || array.ModifyFrom(value, *offset, UpdateInPlace));
  };
  if (update()) return;
  if (array.StoreHolders(&value)) {
    if (update()) return;
    array.StoreHolders(&value);  // the value may be the one holder that is left
  }

  ExprPtr values = value.Snapshot();
  const bool overlaps = value.SharesCellWith(array) || ReadsExternal(values, array);
  const bool is_stranded =
      !offset && context.is_gpu() && value.context().is_gpu() && value.context() != context;
  if (overlaps || is_stranded) values = Stored(Materialize(values, context));
  values = Cast(values, array.dtype());
  if (!array.is_lazy()) values = Settled(values, Use::kAssigned);
  // Sent first, so that a scalar travels as a scalar.
  if (!value.context().is_gpu()) values = Upload(values, context);
  values = Reshape(Broadcast(values, selection.shape), ShapeOf(region));

  const bool sets_everything = offset && SizeOf(region) == array.shape().size();
  array.Modify(sets_everything, [&](const DenseArray& target) {
    if (offset) {
      WriteInto(values, target.View(*offset, values->shape()));
    } else {
      ScatterInto(values, target, region);
    }
  });
}

}  // namespace mxpool
