// Random chains of operators beside the same steps on plain vectors. The expressions are built
// directly, so that none is computed early for being small.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/chunk_reader.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/read/upload.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/sparse/row_sparse.h"
#include "tests/ops/reference.h"

namespace mxpool {
namespace {

class Chain {
 public:
  explicit Chain(uint64_t seed) : random_(seed) {
    const Shape shape = ShapeOfSize(random_.Between(1, 12) * random_.Between(1, 12) * 12);
    values.resize(shape.size());
    std::iota(values.begin(), values.end(), 1);
    for (int64_t row = 0, width = shape.SizeFrom(1); row < shape[0]; ++row) {
      if (random_.OneIn(4)) std::fill_n(values.begin() + row * width, width, 0);
    }
    const Context home = random_.OneIn(3) ? Context::Cpu() : TestContext();
    expr = Stored(ToDevice(values, shape, DType::kInt64, home));
    if (random_.OneIn(2)) expr = ToRowSparse(expr, home).Snapshot();
    for (int64_t steps = random_.Between(1, 7); steps > 0; --steps) Extend();
    expr = Cast(Upload(expr, TestContext()), DType::kInt64);
  }

  ExprPtr expr;
  Indices values;

 private:
  Shape ShapeOfSize(int64_t size) {
    Dims dims;
    for (int64_t axes = random_.Between(1, 4); axes > 1; --axes) {
      dims.push_back(std::gcd(size, random_.Between(1, 24)));
      size /= dims.back();
    }
    dims.push_back(size);
    std::rotate(dims.begin(), dims.begin() + random_.Between(0, dims.size() - 1), dims.end());
    return Shape(dims);
  }

  void Choose(const Shape& shape, const std::vector<Indices>& chosen) {
    Indices picked = OffsetsOf(shape, chosen);
    for (int64_t& offset : picked) offset = values[offset];
    values = picked;
  }

  void Extend() {
    const Shape shape = expr->shape();
    const auto axis = static_cast<int>(random_.Between(0, shape.rank() - 1));
    std::vector<Indices> chosen;
    for (const int64_t dim : shape) chosen.push_back(IndicesOf(Axis::Whole(dim)));
    const int64_t kind = random_.Between(0, 9);
    if (kind < 3) {
      expr = Reshape(expr, ShapeOfSize(shape.size()));
    } else if (kind < 6) {
      Region ranges;
      for (int i = 0; i < shape.rank(); ++i) {
        ranges.push_back(RandomRange(random_, shape[i]));
        chosen[i] = IndicesOf(ranges.back());
      }
      expr = Slice(expr, ranges);
    } else if (kind == 6) {
      const DType wide_enough[] = {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                   DType::kInt32};
      expr = Cast(expr, wide_enough[random_.Between(0, 3)]);
    } else if (shape.size() > 5000) {
      return;
    } else if (shape[axis] == 1 && random_.OneIn(2)) {
      chosen[axis].assign(random_.Between(2, 5), 0);
      expr = Broadcast(expr, shape.Replace(axis, {static_cast<int64_t>(chosen[axis].size())}));
    } else {
      const Shape ids = random_.OneIn(2) ? Shape{random_.Between(1, 9)} : Shape{2, 3};
      chosen[axis].resize(ids.size());
      for (int64_t& id : chosen[axis]) id = random_.Between(0, shape[axis] - 1);
      expr = Take("take", expr, axis, ToDevice(chosen[axis], ids, DType::kInt64));
    }
    Choose(shape, chosen);
  }

  Random random_;
};

BOOST_AUTO_TEST_SUITE(expression)

BOOST_AUTO_TEST_CASE(random_chains_in_random_tiles) {
  const uint64_t trials = TestContext().is_gpu() ? 400 : 5000;
  const size_t before = Pool::Get(TestContext()).stats().in_use;
  for (uint64_t seed = 0; seed < trials; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const Chain chain(seed);
    const Expr& expr = *chain.expr;
    BOOST_REQUIRE(ToHost<int64_t>(Materialize(chain.expr, TestContext())) == chain.values);

    // A lease for one small tile, stretched over everything, makes every operator run short.
    const DenseArray out(TestContext(), expr.shape(), DType::kInt64, "a test");
    const size_t tile_bytes = std::max<size_t>(out.bytes() / Random(seed).Between(2, 40), 1);
    const Plan plan(expr, tile_bytes,
                    [&](const Region& tile, Survey& survey) { return expr.Needs(tile, survey); });
    Evaluate(expr, WholeRegion(expr.shape()), out.data(), plan.workspace());
    BOOST_REQUIRE(ToHost<int64_t>(out) == chain.values);
  }
  BOOST_TEST(Pool::Get(TestContext()).stats().in_use == before);
}

BOOST_AUTO_TEST_CASE(chunks_that_are_kept_stay_valid) {
  Indices row(50021);
  std::iota(row.begin(), row.end(), 7);
  const ExprPtr expr = Broadcast(Stored(ToDevice(row)), Shape{9, 50021});
  const Budget budget(Context::Cpu(), kMiB);
  ChunkReader reader(expr);
  std::vector<Chunk> kept;
  int64_t total = 0;
  for (int number = 0; std::optional<Chunk> chunk = reader.Next(); ++number) {
    total += SizeOf(chunk->region);
    if (number % 3 != 0) kept.push_back(*chunk);
  }
  BOOST_TEST(total == 9 * 50021);
  for (const auto& [region, values] : kept) {
    BOOST_REQUIRE(std::memcmp(values.get(), &row[region[1].start], expr->BytesOf(region)) == 0);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
