#include "ops/engine/region/copy.h"

#include "ops/engine/region/copy_plan.h"

namespace mxpool {
namespace {

void Copy(Stream& stream, DType dtype, const std::byte* array, const Shape& shape,
          const Region& region, const std::byte* packed, bool scatters) {
  if (SizeOf(region) == 0) return;
  CopyPlan plan{};
  plan.array = const_cast<std::byte*>(array);  // `scatters` says which of the two is written
  plan.packed = const_cast<std::byte*>(packed);
  plan.scatters = scatters;
  plan.run_bytes = static_cast<int64_t>(SizeOf(dtype));

  const Dims strides = shape.Strides();
  for (int i = 0; i < region.size(); ++i) {
    const Axis& axis = region[i];
    const int64_t stride = strides[i] * plan.run_bytes;
    plan.array += axis.start * stride;
    if (axis.count == 1 && axis.list == nullptr) continue;
    CopyPlan::Walk walk{axis.count, axis.step * stride, axis.list};
    if (plan.rank > 0 && walk.list == nullptr) {
      const CopyPlan::Walk& outer = plan.walks[plan.rank - 1];
      if (outer.list == nullptr && outer.stride == walk.stride * walk.count) {
        walk.count *= plan.walks[--plan.rank].count;
      }
    }
    plan.walks[plan.rank++] = walk;
  }
  if (plan.rank > 0) {
    const CopyPlan::Walk& last = plan.walks[plan.rank - 1];
    if (last.list == nullptr && last.stride == plan.run_bytes) {
      plan.run_bytes *= plan.walks[--plan.rank].count;
    }
  }
  if (plan.rank == 0) plan.walks[plan.rank++] = {1, 0, nullptr};
  plan.runs = 1;
  for (int i = 0; i < plan.rank; ++i) plan.runs *= plan.walks[i].count;

  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return CopyOnGpu(stream, plan);
  }
  CopyOnCpu(plan);
}

}  // namespace

void Gather(Stream& stream, DType dtype, const std::byte* array, const Shape& shape,
            const Region& region, std::byte* packed) {
  Copy(stream, dtype, array, shape, region, packed, false);
}

void GatherStrided(Stream& stream, DType dtype, const std::byte* array, const Region& walks,
                   std::byte* packed) {
  Dims ones;  // a shape whose strides are all 1
  for (int i = 0; i < walks.size(); ++i) ones.push_back(1);
  Copy(stream, dtype, array, Shape(ones), walks, packed, false);
}

void Repeat(Stream& stream, DType dtype, const std::byte* values, const Shape& from,
            const Shape& to, std::byte* packed) {
  Region repeated;
  for (int i = 0; i < to.rank(); ++i) repeated.push_back({0, from[i] == 1 ? 0 : 1, to[i]});
  Copy(stream, dtype, values, from, repeated, packed, false);
}

void Scatter(Stream& stream, DType dtype, const std::byte* packed, std::byte* array,
             const Shape& shape, const Region& region) {
  Copy(stream, dtype, array, shape, region, packed, true);
}

void CopyOnHost(const std::byte* from, std::byte* to, size_t bytes) {
  if (bytes == 0) return;
  CopyOnCpu({const_cast<std::byte*>(from),
             to,
             1,
             static_cast<int64_t>(bytes),
             false,
             1,
             {{1, 0, nullptr}}});
}

}  // namespace mxpool
