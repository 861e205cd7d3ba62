// Gradients and optimisers:
//
//   Array weight = autograd::Variable(nd::Normal({10, 4}));
//   Optimizer adam(Method::kAdam, {weight});
//   autograd::Recording recording;
//   adam.Step(autograd::Gradients(nd::Mean(nd::Square(nd::Linear(x, weight) - y)), {weight}));
#pragma once

#include <cmath>
#include <vector>

#include "mxpool/array.h"
#include "mxpool/choices.h"

namespace mxpool {
namespace autograd {

// A stored array with these values, for which gradients can be asked.
MXPOOL_API nd::Array Variable(const nd::Array& values);

// While it lives, this thread's functions of variables are recorded.
class MXPOOL_API Recording {
 public:
  explicit Recording(bool is_on = true);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

 private:
  bool was_on_;
};

// The gradients of the sum of `loss`. It frees the record, so that an optimiser can write in place.
MXPOOL_API std::vector<nd::Array> Gradients(const nd::Array& loss,
                                            const std::vector<nd::Array>& variables);

}  // namespace autograd

template <typename T>
struct Rates {
  T lr = 0.01, wd = 0, rescale = 1;
  T clip = INFINITY;  // of each of the gradient's values
  T first = 0.9;  // the momentum, Adam's beta1, Ftrl's lamda1, RMSProp's gamma1 or AdaDelta's rho
  T second = 0.999;  // Adam's beta2, Ftrl's beta or RMSProp's gamma2
  T epsilon = 1e-8;
  T clip_weight = INFINITY;  // RMSProp's
};

class MXPOOL_API Optimizer {
 public:
  Optimizer(Method method, const std::vector<nd::Array>& weights, Rates<double> given = {});

  // Changes all the weights in place, or none. A row_sparse gradient touches only its own rows.
  void Step(const std::vector<nd::Array>& gradients);

  Rates<double> rates;

 private:
  Method method_;
  std::vector<nd::Array> weights_;
  std::vector<std::vector<nd::Array>> states_;
  int64_t steps_ = 0;
};

}  // namespace mxpool
