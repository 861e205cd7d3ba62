// Each kernel of the wide loss beside plain loops. It is small enough for the sanitizers.
#include <algorithm>
#include <cmath>

#include "ops/engine/read/consumers.h"
#include "ops/families/autograd/wide_loss.h"
#include "ops/families/elementwise/cast.h"
#include "tests/ops/reference.h"

namespace mxpool {
namespace {

// Its values are quarters, so that scores are exact in any order and often tie.
struct TiedLayer {
  TiedLayer(int64_t rows, int64_t classes, int64_t depth)
      : rows(rows), classes(classes), depth(depth) {
    Random random(depth);
    const auto draw = [&](int64_t count) {
      std::vector<float> values(count);
      for (float& value : values) value = static_cast<float>(random.Between(-2, 2)) / 4;
      return values;
    };
    data = draw(rows * depth);
    weight = draw(classes * depth);
    bias = draw(classes);
    for (int64_t row = 0; row < rows; ++row) labels.push_back(row * (classes - 1) / (rows - 1));
  }

  std::vector<double> ScoresOf(int64_t row) const {
    std::vector<double> scores(bias.begin(), bias.end());
    for (int64_t i = 0; i < classes * depth; ++i)
      scores[i / depth] += data[row * depth + i % depth] * weight[i];
    return scores;
  }

  int64_t rows, classes, depth;
  std::vector<float> data, weight, bias;
  Indices labels;
};

void CheckLoss(const TiedLayer& layer, DType dtype) {
  const auto on_device = [](const std::vector<float>& values, const Shape& shape, DType own) {
    return Stored(
        Materialize(Cast(Stored(ToDevice(values, shape, DType::kFloat32)), own), TestContext()));
  };
  const int64_t depth = layer.depth;
  LossOptions options;
  options.ranks = true;
  const WideLoss loss(on_device(layer.data, {layer.rows, depth}, dtype),
                      on_device(layer.weight, {layer.classes, depth}, dtype),
                      on_device(layer.bias, {layer.classes}, DType::kFloat32),
                      ToDevice(layer.labels), options);
  const ExprPtr ones = Constant(TestContext(), {layer.rows, 1}, DType::kFloat64, Number::Of(1));
  const std::vector<NDArray> facts = loss.RowFacts();
  const auto losses = ReadVector<double>(loss.Losses());
  const auto ranks = ReadVector<int64_t>(facts[1].Snapshot());
  const auto best = ReadVector<int64_t>(facts[2].Snapshot());
  auto of_data = ReadVector<double>(Cast(loss.OfData(ones), DType::kFloat64));
  auto of_layer = ReadVector<double>(Cast(loss.OfLayer(ones), DType::kFloat64));
  for (int64_t row = 0; row < layer.rows; ++row) {
    const std::vector<double> scores = layer.ScoresOf(row);
    const int64_t label = layer.labels[row];
    double sum = 0;
    int64_t ahead = 0;
    for (int64_t i = 0; i < layer.classes; ++i) {
      sum += std::exp(scores[i]);
      ahead += scores[i] > scores[label] || (scores[i] == scores[label] && i < label) ? 1 : 0;
    }
    BOOST_REQUIRE_SMALL(losses[row] - (std::log(sum) - scores[label]), 1e-5);
    BOOST_REQUIRE_EQUAL(ranks[row], ahead);
    BOOST_REQUIRE_EQUAL(best[row], std::max_element(scores.begin(), scores.end()) - scores.begin());
    for (int64_t i = 0; i < layer.classes; ++i) {
      const double error = std::exp(scores[i]) / sum - (i == label ? 1 : 0);
      of_layer[i * (depth + 1) + depth] -= error;
      for (int64_t k = 0; k < depth; ++k) {
        of_data[row * depth + k] -= error * layer.weight[i * depth + k];
        of_layer[i * (depth + 1) + k] -= error * layer.data[row * depth + k];
      }
    }
  }
  for (const std::vector<double>* gaps : {&of_data, &of_layer}) {
    const double most = dtype == DType::kFloat32 ? 1e-5 : 1e-2;
    BOOST_REQUIRE(
        std::all_of(gaps->begin(), gaps->end(), [&](double gap) { return std::fabs(gap) < most; }));
  }
}

BOOST_AUTO_TEST_SUITE(scoring)

BOOST_AUTO_TEST_CASE(the_wide_loss_ranks_ties_as_top_k_does_and_gives_its_gradients) {
  ForEachVectorTarget([] {
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBfloat16}) {
      for (const int64_t depth : {3, 72, 136, 259}) {
        BOOST_TEST_INFO_SCOPE(dtype << ", depth " << depth);
        const bool has_two_blocks = depth == 3 && dtype == DType::kFloat32;
        CheckLoss({has_two_blocks ? 5 : 19, has_two_blocks ? kClassBlock + 37 : 101, depth}, dtype);
      }
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
