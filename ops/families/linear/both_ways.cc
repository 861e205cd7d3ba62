#include "ops/families/linear/both_ways.h"

#include <utility>

#include "ops/engine/plan/planner.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast_kernel.h"
#include "ops/families/linear/product_kernel.h"

namespace mxpool {
namespace {

int64_t DepthOf(const FromLeft& product) { return product.factor.shape()[0]; }

// Of row-major operands.
ProductTask TaskOf(DType dtype, const std::byte* left, int64_t left_stride, int64_t rows,
                   int64_t depth, const std::byte* right, int64_t columns) {
  ProductTask task{dtype,       1,     rows, columns, depth,   left,
                   left_stride, right, 0,    1,       columns, nullptr};
  task.SetOperandType(dtype);
  return task;
}

// `sums` holds some columns of the product, and is overwritten.
void Deliver(const FromLeft& product, const Axis& columns, std::byte* sums, Workspace workspace) {
  Stream& stream = workspace.stream();
  const DType dtype = ComputeType(product.factor.dtype());
  const Axis depth = Axis::Whole(DepthOf(product));
  const int64_t count = depth.count * columns.count;
  std::byte* spare = workspace.Take(count * SizeOf(dtype));
  Region place{depth, columns};
  if (product.is_transposed) {
    GatherStrided(stream, dtype, sums, {{0, 1, columns.count}, {0, columns.count, depth.count}},
                  spare);
    std::swap(sums, spare);
    place = {columns, depth};
  }
  const DenseArray& out = product.out;
  if (out.dtype() != dtype) {
    RunCast(stream, {sums, spare, count, dtype, out.dtype()});
    std::swap(sums, spare);
  }
  Scatter(stream, out.dtype(), sums, out.data(), out.shape(), place);
}

}  // namespace

void MultiplyBothWays(const ExprPtr& matrix, const ExprPtr& right, const DenseArray& out,
                      const std::vector<FromLeft>& from_left) {
  const DType dtype = matrix->dtype();
  const size_t element = SizeOf(ComputeType(dtype));
  const int64_t height = matrix->shape()[0];
  const int64_t width = matrix->shape()[1];
  const Axis depth = Axis::Whole(right->shape()[1]);
  CHECK(right->shape()[0] == width && right->dtype() == dtype &&
        out.dtype() == ComputeType(dtype) && out.shape() == Shape({height, depth.count}));
  for (const FromLeft& each : from_left) {
    CHECK(each.factor.shape()[1] == height && each.factor.dtype() == dtype &&
          each.out.shape().size() == DepthOf(each) * width && SizeOf(each.out.dtype()) <= element);
  }
  const Plan plan(matrix->context(), Shape{}, 1, [&](const Region& /*all*/, Survey& survey) {
    const Axis rows = survey.FirstBlock(Axis::Whole(height), kChainLength);
    const Axis columns = survey.FirstBlock(Axis::Whole(width), kChainLength);
    Scratch held = survey.ToRead(*right, {columns, depth});
    Scratch passing = survey.ToRead(*matrix, {rows, columns});
    for (const FromLeft& each : from_left) {
      const Scratch sums = Scratch::Local(DepthOf(each) * columns.count * element);
      held += sums;
      passing = passing.Max(sums);
    }
    return held + passing;
  });
  ForEachBlock(
      width, kChainLength, plan.workspace(), [&](int64_t at, int64_t count, Workspace all) {
        const Axis columns{at, 1, count};
        std::vector<std::byte*> sums;
        sums.reserve(from_left.size());
        for (const FromLeft& each : from_left)
          sums.push_back(all.Take(DepthOf(each) * count * element));
        const std::byte* factor = Read(*right, {columns, depth}, all);
        ForEachBlock(height, kChainLength, all, [&](int64_t top, int64_t rows, Workspace room) {
          const std::byte* tile = Read(*matrix, {{top, 1, rows}, columns}, room);
          Multiply(room.stream(), TaskOf(dtype, tile, count, rows, count, factor, depth.count),
                   {out.data() + top * depth.count * element, depth.count, at > 0}, nullptr);
          for (size_t i = 0; i < from_left.size(); ++i) {
            const std::byte* left = from_left[i].factor.data() + top * SizeOf(dtype);
            Multiply(room.stream(),
                     TaskOf(dtype, left, height, DepthOf(from_left[i]), rows, tile, count),
                     {sums[i], count, top > 0}, nullptr);
          }
        });
        for (size_t i = 0; i < from_left.size(); ++i) Deliver(from_left[i], columns, sums[i], all);
      });
  ComputeStream(matrix->context()).Synchronize();
}

}  // namespace mxpool
