// The kernels of the scoring head beside plain loops, on every vector target of this CPU.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/topk/rank.h"
#include "ops/families/topk/topk.h"
#include "tests/ops/reference.h"

namespace mxpool {
namespace {

using Floats = std::vector<float>;

Floats RandomFloats(Random& random, int64_t count, float largest = 1) {
  Floats values(count);
  for (float& value : values)
    value = largest * static_cast<float>(random.Between(-(1 << 20), 1 << 20)) / (1 << 20);
  return values;
}

ExprPtr OnDevice(const Floats& values, const Shape& shape) {
  return Stored(ToDevice(values, shape, DType::kFloat32));
}

struct RandomLayer {
  RandomLayer(uint64_t seed, int64_t most_rows, int64_t most_columns) : random(seed) {
    rows = random.Between(1, most_rows);
    columns = random.Between(1, most_columns);
    depth = random.OneIn(5) ? random.Between(250, 600) : random.Between(1, 70);
    data = RandomFloats(random, rows * depth);
    weight = RandomFloats(random, columns * depth);
    bias = RandomFloats(random, columns);
    ExprPtr right = MoveAxis(OnDevice(weight, {columns, depth}), 0, 1);
    if (random.OneIn(2)) right = Stored(Materialize(right, TestContext()));
    scores = Product(OnDevice(data, {rows, depth}), right, OnDevice(bias, {columns}));
  }

  Random random;
  int64_t rows, columns, depth;
  Floats data, weight, bias;
  ExprPtr scores;
};

uint64_t Trials() { return TestContext().is_gpu() ? 6 : 25; }

BOOST_AUTO_TEST_SUITE(scoring)

BOOST_AUTO_TEST_CASE(products_are_right_and_a_slice_has_the_same_bits) {
  ForEachVectorTarget([] {
    for (uint64_t seed = 0; seed < Trials(); ++seed) {
      BOOST_TEST_INFO_SCOPE("seed " << seed);
      RandomLayer layer(seed, 20, 300);
      const Floats all = ReadVector<float>(layer.scores);
      for (int64_t i = 0; i < layer.rows * layer.columns; ++i) {
        const float* row = &layer.data[i / layer.columns * layer.depth];
        const double exact = std::inner_product(row, row + layer.depth,
                                                &layer.weight[i % layer.columns * layer.depth],
                                                double{layer.bias[i % layer.columns]});
        BOOST_REQUIRE(std::fabs(all[i] - exact) < 1e-6 * static_cast<double>(layer.depth + 1));
      }
      const Region part{RandomRange(layer.random, layer.rows),
                        RandomRange(layer.random, layer.columns)};
      Floats expected;
      for (const int64_t at :
           OffsetsOf(layer.scores->shape(), {IndicesOf(part[0]), IndicesOf(part[1])})) {
        expected.push_back(all[at]);
      }
      BOOST_REQUIRE(ReadVector<float>(Slice(layer.scores, part)) == expected);
    }
  });
}

BOOST_AUTO_TEST_CASE(top_k_and_rank_agree_with_a_stable_sort) {
  ForEachVectorTarget([] {
    for (uint64_t seed = 0; seed < Trials(); ++seed) {
      BOOST_TEST_INFO_SCOPE("seed " << seed);
      // The CPU has one screen for a few rows, and another for many.
      const int64_t most_rows[] = {20, 4, 60};
      RandomLayer layer(seed, most_rows[seed % 5 % 3], 2500);
      const ExprPtr forms[] = {layer.scores, Softmax(layer.scores, 1, false),
                               Map(Function::kSigmoid, layer.scores),
                               Map(Function::kFloor, layer.scores)};
      const ExprPtr& scores = forms[seed % 4];
      const bool ascending = seed % 3 == 2;
      const int64_t k = layer.random.Between(1, std::min<int64_t>(layer.columns, 30));
      const Floats all = ReadVector<float>(scores);
      Indices expected;
      Indices last;
      for (int64_t row = 0; row < layer.rows; ++row) {
        const float* values = &all[row * layer.columns];
        Indices order = IndicesOf(Axis::Whole(layer.columns));
        std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
          return ascending ? values[a] < values[b] : values[a] > values[b];
        });
        expected.insert(expected.end(), order.begin(), order.begin() + k);
        last.push_back(expected.back());
      }
      BOOST_REQUIRE(ToHost<int64_t>(TopK(scores, k, ascending, {}, DType::kInt64).indices) ==
                    expected);
      if (ascending) continue;
      BOOST_REQUIRE(ToHost<int64_t>(Rank(scores, ToDevice(last), {}, Ties::kIndex)) ==
                    Indices(layer.rows, k - 1));
    }
  });
}

BOOST_AUTO_TEST_CASE(functions_agree_with_the_c_library) {
  const std::pair<Function, double (*)(double)> functions[] = {
      {Function::kExp, [](double x) { return std::exp(x); }},
      {Function::kLog, [](double x) { return std::log(x); }},
      {Function::kTanh, [](double x) { return std::tanh(x); }},
      {Function::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {Function::kSoftrelu,
       [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }},
  };
  Random random(0);
  Floats inputs = RandomFloats(random, 1001, 30);
  inputs.insert(inputs.end(), {0, 1e-30F, 200, -200, INFINITY, -INFINITY, NAN});
  ForEachVectorTarget([&] {
    for (const auto& [function, exact] : functions) {
      const Floats results =
          ReadVector<float>(Map(function, OnDevice(inputs, {static_cast<int64_t>(inputs.size())})));
      for (size_t i = 0; i < inputs.size(); ++i) {
        BOOST_TEST_INFO("function " << static_cast<int>(function) << " of " << inputs[i] << " is "
                                    << results[i]);
        const auto expected = static_cast<float>(exact(inputs[i]));
        BOOST_REQUIRE(std::isnan(expected)
                          ? std::isnan(results[i])
                          : results[i] == expected ||
                                std::fabs(results[i] - expected) <= 1e-6 * std::fabs(expected));
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(sums_and_softmax_along_either_axis) {
  const Shape shape{37, 1301};
  Random random(0);
  const Floats values = RandomFloats(random, shape.size(), 9);
  ForEachVectorTarget([&] {
    for (const int axis : {0, 1}) {
      const auto line = [&](int64_t i) { return axis == 0 ? i % shape[1] : i / shape[1]; };
      std::vector<double> sums(shape[1 - axis]);
      std::vector<double> exps(shape[1 - axis]);
      for (int64_t i = 0; i < shape.size(); ++i) {
        sums[line(i)] += values[i];
        exps[line(i)] += std::exp(double{values[i]});
      }
      const Floats summed =
          ReadVector<float>(Reduce(Reduction::kSum, OnDevice(values, shape), {axis}));
      for (size_t i = 0; i < sums.size(); ++i) BOOST_REQUIRE(std::fabs(summed[i] - sums[i]) < 1e-3);
      const Floats shares = ReadVector<float>(Softmax(OnDevice(values, shape), axis, false));
      for (int64_t i = 0; i < shape.size(); ++i) {
        BOOST_REQUIRE(std::fabs(shares[i] * exps[line(i)] / std::exp(double{values[i]}) - 1) <
                      3e-6);
      }
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
