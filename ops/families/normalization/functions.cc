#include "ops/engine/read/consumers.h"
#include "ops/families/autograd/define.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/overwrite.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/reduce/axes.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"

namespace mxpool::nd {
namespace {

Term RootOf(const Term& squares, double epsilon) { return Of(Function::kSqrt, squares + epsilon); }

NDArray Standardised(const char* name, const Arrays& arrays, int64_t axis,
                     const std::function<Term(const Arrays&, std::vector<ExprPtr>&)>& formula) {
  constexpr const char* kNames[] = {"data", "gamma", "beta", "moving_mean", "moving_var"};
  const int along = arrays[0].shape().CheckAxis(axis);
  for (size_t i = 1; i < arrays.size(); ++i)
    RequireShape(kNames[i], arrays[i].shape(), {arrays[0].shape()[along]});
  // The formula gets the data in its ComputeType, and the others shaped to broadcast along the
  // axis.
  return Derived(name, arrays, [=](const Arrays& in) {
    const DType dtype = FloatFor(in[0].dtype());
    std::vector<ExprPtr> values = Operands(in);
    for (size_t i = 0; i < in.size(); ++i)
      values[i] = Reshape(Cast(values[i], ComputeType(dtype)),
                          i == 0 ? in[0].shape() : AlongAxis(in[0].shape(), along));
    return Cast(formula(in, values).expr, dtype);
  });
}

// Puts the batch's statistics in the place of the moving ones, and moves those towards them.
void UseBatchStatistics(const Arrays& in, std::vector<ExprPtr>& values, int64_t axis, double kept) {
  const ExprPtr& data = values[0];
  const Dims axes = AxesOf(data->shape(), {axis}, true);
  const ExprPtr mean = Settled(Mean(data, axes), Use::kReadAgain);
  const ExprPtr variance =
      Settled(Mean(Of(Function::kSquare, Term(data) - mean).expr, axes), Use::kReadAgain);
  if (!data->bulk().abstract && !ThreadMode().is_replaying) {
    const auto moved = [&](size_t number, const Term& fresh) {
      const NDArray& state = in[number];
      const Term mixed = Term(values[number]) * kept + fresh * (1 - kept);
      const ExprPtr next = Cast(Reshape(mixed.expr, state.shape()), state.dtype());
      return ToStorageType(NDArray(Materialize(next, state.context(), "BatchNorm")), state.stype());
    };
    Arrays states{moved(3, mean), moved(4, variance)};
    values[3] = values[4] = nullptr;  // they would hold the states' buffers
    OverwriteAll({in[3], in[4]}, std::move(states));
  }
  values[3] = mean;
  values[4] = variance;
}

}  // namespace

Array Normalize(const Array& a, const Integers& axes, double epsilon) {
  const Dims along = axes.empty() ? Dims{} : AxesOf(a->shape(), axes);
  return Derived("normalize", {a}, [=](const Arrays& in) {
    const DType dtype = FloatFor(in[0].dtype());
    const Term data = Cast(ValuesOf(in[0]), ComputeType(dtype));
    return Cast(
        (data / RootOf(Reduce(Reduction::kSum, Of(Function::kSquare, data).expr, along), epsilon))
            .expr,
        dtype);
  });
}

Array LayerNorm(const Array& a, const Array& gamma, const Array& beta, int64_t axis,
                double epsilon) {
  const Dims axes{a->shape().CheckAxis(axis)};
  return Standardised(
      "LayerNorm", {a, gamma, beta}, axis, [=](const Arrays&, std::vector<ExprPtr>& values) {
        const Term centred = Term(values[0]) - Mean(values[0], axes);
        return centred / RootOf(Mean(Of(Function::kSquare, centred).expr, axes), epsilon) *
                   values[1] +
               values[2];
      });
}

Array BatchNorm(const Array& a, const Array& gamma, const Array& beta, const Array& mean,
                const Array& variance, std::optional<double> momentum, int64_t axis, double epsilon,
                bool uses_gamma) {
  const Arrays arrays{a, gamma, beta, Detached(mean), Detached(variance)};
  return Standardised(
      "BatchNorm", arrays, axis, [=](const Arrays& in, std::vector<ExprPtr>& values) {
        if (momentum) UseBatchStatistics(in, values, axis, *momentum);
        const Term spread = RootOf(values[4], epsilon);
        return (Term(values[0]) - values[3]) *
                   (uses_gamma ? values[1] / spread : Of(Function::kReciprocal, spread)) +
               values[2];
      });
}

}  // namespace mxpool::nd
