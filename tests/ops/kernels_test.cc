// Each of the GPU's kernels at its edges, beside plain loops. It is small enough for the
// sanitizers.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/topk/bounds.h"
#include "ops/families/topk/topk.h"
#include "tests/ops/reference.h"

namespace mxpool {
namespace {

template <typename T>
std::vector<T> RandomValues(Random& random, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(random.Between(-(1 << 30), 1 << 30)) / T{1e9};
  return values;
}

template <typename T>
ExprPtr OnDevice(const std::vector<T>& values, const Shape& shape) {
  return Stored(ToDevice(values, shape, sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64));
}

template <typename T>
struct Layer {
  Layer(int64_t rows, int64_t columns, int64_t depth) : rows(rows), columns(columns), depth(depth) {
    Random random(rows + columns + depth);
    data = RandomValues<T>(random, rows * depth);
    weight = RandomValues<T>(random, columns * depth);
    bias = RandomValues<T>(random, columns);
  }

  ExprPtr Scores(bool by_columns = true) const {
    ExprPtr right = MoveAxis(OnDevice(weight, {columns, depth}), 0, 1);
    if (!by_columns) right = Stored(Materialize(right, TestContext()));
    return Product(OnDevice(data, {rows, depth}), right, OnDevice(bias, {columns}));
  }

  // In the order that product_kernel.h lays down.
  std::vector<T> Expected() const {
    std::vector<T> scores(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t first = 0; first < depth; first += kChainLength) {
        T sum = 0;
        for (int64_t k = first; k < std::min(first + kChainLength, depth); ++k)
          sum = std::fma(data[i / columns * depth + k], weight[i % columns * depth + k], sum);
        scores[i] += first + kChainLength < depth ? sum : sum + bias[i % columns];
      }
    }
    return scores;
  }

  int64_t rows, columns, depth;
  std::vector<T> data, weight, bias;
};

// Read with every long axis cut into pieces of `block_multiplier` granules.
template <typename T>
std::vector<T> ReadInPieces(const ExprPtr& expr, int64_t block_multiplier) {
  const DenseArray scratch(TestContext(), Shape{kMiB}, DType::kUint8, "a test");
  const DenseArray out(TestContext(), expr->shape(), expr->dtype(), "a test");
  Evaluate(*expr, WholeRegion(expr->shape()), out.data(),
           {ComputeStream(TestContext()), scratch.data(), nullptr, {kMiB, 0}, block_multiplier});
  return ToHost<T>(out);
}

void CheckTopK(const ExprPtr& scores, int64_t k, bool ascending) {
  const std::vector<float> all = ReadVector<float>(scores);
  const int64_t columns = scores->shape().back();
  Indices indices;
  std::vector<float> values;
  for (const float* row = all.data(); row < all.data() + all.size(); row += columns) {
    Indices order = IndicesOf(Axis::Whole(columns));
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return ascending ? row[a] < row[b] : row[a] > row[b];
    });
    for (int64_t i = 0; i < k; ++i) {
      indices.push_back(order[i]);
      values.push_back(row[order[i]]);
    }
  }
  const Best best = TopK(scores, k, ascending, {}, DType::kInt64);
  BOOST_REQUIRE(ToHost<int64_t>(best.indices) == indices);
  BOOST_REQUIRE(ToHost<float>(best.values) == values);
}

using Reals = std::tuple<float, double>;
using Sizes = std::initializer_list<std::array<int64_t, 3>>;

BOOST_AUTO_TEST_SUITE(kernels)

BOOST_AUTO_TEST_CASE_TEMPLATE(every_form_of_product_keeps_the_order_of_its_sums, T, Reals) {
  for (const auto [rows, columns, depth] : Sizes{
           {1, 300, 64}, {70, 1, 37}, {11, 45, 1300}, {45, 11, 8}, {130, 140, 35}, {40, 60, 530}}) {
    const Layer<T> layer(rows, columns, depth);
    for (const bool by_columns : {true, false}) {
      BOOST_TEST_INFO_SCOPE(rows << " x " << columns << " x " << depth << ", " << by_columns);
      BOOST_REQUIRE(ReadVector<T>(layer.Scores(by_columns)) == layer.Expected());
      if (depth > 1024)
        BOOST_REQUIRE(ReadInPieces<T>(layer.Scores(by_columns), 1) == layer.Expected());
    }
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(a_csr_product_adds_its_entries_in_order, T, Reals) {
  constexpr int64_t kRows = 9;
  constexpr int64_t kDepth = 90;
  Random random(0);
  Indices indptr{0};
  Indices indices;
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t k = 0; k < kDepth; ++k) {
      if (random.Between(1, kRows - 1) <= row) indices.push_back(k);
    }
    indptr.push_back(static_cast<int64_t>(indices.size()));
  }
  const auto values = RandomValues<T>(random, indptr.back());
  const NDArray left =
      MakeCsr({kRows, kDepth}, OnDevice(values, {indptr.back()}), NDArray(ToDevice(indices)),
              NDArray(ToDevice(indptr)), TestContext());
  for (const int64_t columns : {1, 12, 45, 200}) {
    const auto right = RandomValues<T>(random, kDepth * columns);
    std::vector<T> expected(kRows * columns);
    for (int64_t i = 0; i < kRows * columns; ++i) {
      for (int64_t at = indptr[i / columns]; at < indptr[i / columns + 1]; ++at)
        expected[i] += values[at] * right[indices[at] * columns + i % columns];
    }
    BOOST_REQUIRE(ReadVector<T>(CsrProduct(left, OnDevice(right, {kDepth, columns}))) == expected);
  }
}

BOOST_AUTO_TEST_CASE(reductions_have_the_same_bits_however_the_axis_is_cut) {
  Random random(0);
  for (const int64_t length : {1, 3, 8, 70, 256, 257, 9500}) {
    BOOST_TEST_INFO_SCOPE("length " << length);
    const auto values = RandomValues<double>(random, 3 * length);
    const ExprPtr rows = OnDevice(values, {3, length});
    const ExprPtr columns = Stored(Materialize(MoveAxis(rows, 0, 1), TestContext()));
    for (const auto& [input, axis] : {std::pair(rows, 1), std::pair(columns, 0)}) {
      const ExprPtr sums = Reduce(Reduction::kSum, input, {axis});
      const std::vector<double> whole = ReadVector<double>(sums);
      const Indices places = ReadInPieces<int64_t>(Reduce(Reduction::kArgmax, input, {axis}), 4);
      for (int64_t row = 0; row < 3; ++row) {
        const auto first = values.begin() + row * length;
        BOOST_REQUIRE(std::fabs(whole[row] - std::accumulate(first, first + length, 0.0)) < 1e-10);
        BOOST_REQUIRE(places[row] == std::max_element(first, first + length) - first);
      }
      for (const int64_t block_multiplier : {1, 2, 32})
        BOOST_REQUIRE(ReadInPieces<double>(sums, block_multiplier) == whole);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_softmax_has_the_same_bits_from_whole_rows_and_from_pieces) {
  Random random(0);
  for (const int64_t length :
       {int64_t{5}, int64_t{129}, int64_t{700}, int64_t{5000}, kLongestShortRow + 1}) {
    BOOST_TEST_INFO_SCOPE("length " << length);
    const ExprPtr shares =
        Softmax(OnDevice(RandomValues<float>(random, 3 * length), {3, length}), 1, false);
    const std::vector<float> whole = ReadVector<float>(shares);
    BOOST_REQUIRE(std::fabs(std::accumulate(whole.begin(), whole.end(), 0.0) - 3) < 3e-6);
    const ExprPtr last = Slice(shares, {Axis::Whole(3), {length - 1, 1, 1}});
    const std::vector<float> expected{whole[length - 1], whole[2 * length - 1], whole.back()};
    for (const int64_t block_multiplier : {2, 64})
      BOOST_REQUIRE(ReadInPieces<float>(last, block_multiplier) == expected);
  }
}

BOOST_AUTO_TEST_CASE(every_route_of_top_k_agrees_with_a_stable_sort) {
  for (const auto [rows, columns, depth] :
       Sizes{{1, 3000, 64}, {5, 6000, 7}, {10, 1300, 400}, {10, 11600, 4}, {33, 3100, 20}}) {
    BOOST_TEST_INFO_SCOPE(rows << " x " << columns << " x " << depth);
    const ExprPtr scores = Layer<float>(rows, columns, depth).Scores(rows != 10);
    CheckTopK(scores, 1, rows % 2 == 0);
    CheckTopK(Softmax(scores, 1, false), 1, rows == 5);
  }
  const ExprPtr scores = Layer<float>(2, 3500, 2).Scores();
  for (const int64_t k : {3, 600, 1100, 3500}) CheckTopK(scores, k, false);
}

// Each group's bound lies within `slack` above its best score. A part's bound may also give up a
// fifth of its gap.
template <typename Bound>
void CheckBounds(const Layer<float>& layer, Order order, float slack, const Bound& bound) {
  const ExprPtr scores = layer.Scores(order.ascending);
  const int64_t groups = BoundGroups(layer.columns);
  const DenseArray of_groups(TestContext(), Shape{layer.rows, groups}, DType::kFloat32, "a test");
  const DenseArray gaps(TestContext(), Shape{layer.rows, groups, kGroupParts}, DType::kUint8,
                        "a test");
  Workspace none(ComputeStream(TestContext()), nullptr, nullptr, {});
  bound(FusedProduct::Task(*scores, WholeRegion(scores->shape()), none),
        Bounds<float>{of_groups.data_as<float>(), gaps.data_as<uint8_t>()});
  std::vector<float> found = ToHost<float>(of_groups);
  std::vector<uint8_t> found_gaps = ToHost<uint8_t>(gaps);
  const Bounds<float> bounds{found.data(), found_gaps.data()};

  const float sign = order.ascending ? -1 : 1;
  std::vector<float> exact = layer.Expected();
  for (float& score : exact) score *= sign;
  for (int64_t i = 0; i < layer.rows * groups; ++i) {
    const float* first = &exact[i / groups * layer.columns + i % groups * kBoundGroup];
    const int64_t count = std::min<int64_t>(layer.columns - i % groups * kBoundGroup, kBoundGroup);
    const float best = *std::max_element(first, first + count);
    BOOST_REQUIRE_GE(sign * found[i], best);
    BOOST_REQUIRE_LE(sign * found[i], best + slack);
    for (int64_t at = 0; at < count; at += kBoundPart) {
      const float own = *std::max_element(first + at, first + std::min(at + kBoundPart, count));
      const float of_part = sign * bounds.OfPart(i, static_cast<int>(at / kBoundPart), order);
      BOOST_REQUIRE_GE(of_part, own);
      BOOST_REQUIRE_LE(of_part, own + slack + 0.21F * (best - own) + 1e-5F);
    }
  }
}

// An item's rounding errors all point one way here, and so do a query's, so the bound is tight.
BOOST_AUTO_TEST_CASE(the_screens_bound_is_above_every_score_and_close_to_the_best) {
  if constexpr (kWithCuda) {
    Stream& stream = ComputeStream(TestContext());
    if (!PrepareScreen(stream)) return;
    BOOST_REQUIRE(HasScreen(stream));
    for (const auto [rows, columns, depth] :
         Sizes{{3, 130, 5}, {170, 200, 64}, {40, 128, 400}, {260, 300, 390}}) {
      BOOST_TEST_INFO_SCOPE(rows << " x " << columns << " x " << depth);
      Layer<float> layer(rows, columns, depth);
      for (auto* values : {&layer.data, &layer.weight}) {
        for (float& value : *values) value = 1 + 0x1.fp-9F + value * 1e-5F;
      }
      // With room for two groups, a deep table's third has to follow.
      const size_t bytes = ScreenScratchBytes(rows, int64_t{2} * kBoundGroup, depth);
      const DenseArray scratch(TestContext(), Shape{static_cast<int64_t>(bytes)}, DType::kUint8,
                               "a test");
      CheckBounds(layer, {false}, 4e-4F * static_cast<float>(depth),
                  [&](const ProductTask& task, Bounds<float> bounds) {
                    ScreenProduct(stream, task, {false}, bounds, scratch.data(), bytes);
                  });
    }
  }
}

BOOST_AUTO_TEST_CASE(exact_bounds_are_the_best_scores) {
  if constexpr (kWithCuda) {
    Stream& stream = ComputeStream(TestContext());
    for (const auto [rows, columns, depth] :
         Sizes{{1, 300, 9}, {11, 130, 4}, {40, 205, 8}, {35, 140, 260}}) {
      BOOST_TEST_INFO_SCOPE(rows << " x " << columns << " x " << depth);
      const Order order{rows % 2 != 0};
      CheckBounds(Layer<float>(rows, columns, depth), order, 0,
                  [&](const ProductTask& task, Bounds<float> bounds) {
                    BoundProductExactly(stream, task, order, bounds, nullptr);
                  });
    }
  }
}

BOOST_AUTO_TEST_CASE(a_gap_never_takes_a_parts_bound_below_its_best) {
  std::vector<float> values;
  for (const float size : {0.0F, FLT_TRUE_MIN, 1e-40F, FLT_MIN, 1e-20F, 1e-7F, 1.0F,
                           1 + FLT_EPSILON, 1.25F, 3.0F, 1e20F, FLT_MAX, INFINITY})
    values.insert(values.end(), {size, -size});
  for (const float best : values) {
    for (const float part : values) {
      if (part > best) continue;
      const GapCode code(best);
      const float bound = code.BoundOfPart(static_cast<int>(code.Encode(best, part)), {false});
      BOOST_REQUIRE(part <= bound && bound <= best);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
