#include "mxpool/training.h"
#include "ops/families/autograd/backward.h"
#include "ops/families/autograd/define.h"
#include "ops/families/optimizer/update.h"
#include "ops/families/shape/reshape.h"

namespace mxpool {
namespace autograd {

nd::Array Variable(const nd::Array& values) {
  RequireFloats(values.dtype());
  NDArray variable = nd::Computed(Detached(values));
  MarkVariable(variable, std::nullopt, false);
  return variable;
}

Recording::Recording(bool is_on) : was_on_(std::exchange(ThreadMode().is_recording, is_on)) {}

Recording::~Recording() { ThreadMode().is_recording = was_on_; }

std::vector<nd::Array> Gradients(const nd::Array& loss, const std::vector<nd::Array>& variables) {
  std::vector<nd::Array> gradients;
  for (const auto& found : Differentiate({loss}, {}, {variables.begin(), variables.end()}, false)) {
    if (!found)
      throw InvalidArgument(StrCat("the loss was not recorded from variable ", gradients.size()));
    gradients.emplace_back(*found);
  }
  return gradients;
}

}  // namespace autograd

Optimizer::Optimizer(Method method, const std::vector<nd::Array>& weights, Rates<double> given)
    : rates(given), method_(method), weights_(weights) {
  for (const nd::Array& weight : weights) {
    const DType dtype = ComputeType(weight.dtype());
    const Shape shape =
        method == Method::kGroupAdaGrad ? Shape{AsMatrix(weight->shape())[0], 1} : weight->shape();
    const auto zeros = [&] {
      if (!IsSparse(weight)) return nd::Computed(nd::Full(shape, 0, dtype, weight.context()));
      return nd::Array::RowSparse(nd::Full(shape.With(0, 0), 0, dtype), nd::Full({0}, 0), shape,
                                  weight.context());
    };
    std::generate_n(std::back_inserter(states_.emplace_back()), StatesOf(method), zeros);
  }
}

void Optimizer::Step(const std::vector<nd::Array>& gradients) {
  if (gradients.size() != weights_.size())
    throw InvalidArgument(
        StrCat("there are ", weights_.size(), " weights, but ", gradients.size(), " gradients"));
  const autograd::Recording paused(false);
  Rates<double> now = rates;
  if (const auto step = static_cast<double>(steps_ + 1); method_ == Method::kAdam)
    now.lr *= std::sqrt(1 - std::pow(rates.second, step)) / (1 - std::pow(rates.first, step));
  std::vector<Update> updates;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Arrays states(states_[i].begin(), states_[i].end());
    updates.push_back({method_, now, true, weights_[i], gradients[i], states, {}});
  }
  ApplyUpdates(std::move(updates));
  ++steps_;
}

}  // namespace mxpool
