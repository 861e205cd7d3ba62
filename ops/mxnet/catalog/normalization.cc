// MXNet's normalising layers, and its forms of the softmax.
#include <cmath>

#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

NDArray L2Normalization(In data, double eps, Text mode) {
  const int rank = data.shape().rank();
  const int kind = Choose("mode", mode, {"instance", "channel", "spatial"});
  if (rank < kind + 1)
    throw InvalidArgument(StrCat("shape ", data.shape(), " has too few axes for mode ", mode));
  Integers axes;
  for (int axis = kind == 2 ? 2 : 1; axis < (kind == 1 ? 2 : rank); ++axis) axes.push_back(axis);
  return nd::Normalize(data, axes, eps);
}

NDArray MxnetBatchNorm(In data, In gamma, In beta, In mean, In variance, double eps,
                       double momentum, bool fix_gamma, bool use_global_stats,
                       bool /*output_mean_var*/, int64_t axis) {
  const bool moves = ThreadMode().is_training && !use_global_stats;
  return nd::BatchNorm(data, gamma, beta, mean, variance,
                       moves ? std::optional(momentum) : std::nullopt, axis, eps, !fix_gamma);
}

Operator& AsChannelLayer(Operator& op) {
  return op.TakesFloats()
      .MixesDTypes()
      .Counts([](Call& call) {
        if (call.Get<bool>("output_mean_var"))
          throw InvalidArgument("output_mean_var=True is not supported");
      })
      .InfersShapes([](const Call& call, Shapes& shapes) {
        const std::optional<Shape>& data = shapes.in[0];
        for (size_t i = 1; data && i < shapes.in.size(); ++i)
          shapes.Suggest(i, {(*data)[data->CheckAxis(call.Get<int64_t>("axis"))]});
      });
}

Shape WithoutAxis(const Shape& shape, int64_t axis) {
  return AtLeastOneAxis(shape.Replace(shape.CheckAxis(axis), {}));
}

// Zeros past each row's length. The second Select is for empty rows, whose softmax is NaN.
ExprPtr SoftmaxWithin(const ExprPtr& scores, int axis, const ExprPtr& lengths) {
  const Shape& shape = scores->shape();
  RequireShape("length", lengths->shape(), WithoutAxis(shape, axis));
  const ExprPtr mask =
      Cast(WithinLengths(shape, axis, Reshape(lengths, shape.With(axis, 1))), scores->dtype());
  const auto masked = [&](const ExprPtr& values, double filling) {
    return Select(mask, values,
                  Constant(values->context(), shape, values->dtype(), Number::Of(filling)));
  };
  return masked(Softmax(masked(scores, -HUGE_VAL), axis, false), 0);
}

NDArray MxnetSoftmax(In data, MaybeIn length, int64_t axis, std::optional<double> temperature,
                     std::optional<DType> dtype, std::optional<bool> /*use_length*/) {
  if (!length) return nd::Softmax(data, axis, temperature.value_or(1), dtype);
  const DType result = dtype.value_or(FloatFor(data.dtype()));
  RequireFloats(result);
  return Derived("softmax", {data, Detached(*length)},
                 [=, along = data.shape().CheckAxis(axis)](const Arrays& in) {
                   const std::vector<ExprPtr> values = Operands(in);
                   ExprPtr scores = Cast(values[0], ComputeType(result));
                   if (temperature.value_or(1) != 1)
                     scores = Map(Function::kDivide, scores, Number::Of(temperature.value_or(1)));
                   return Cast(SoftmaxWithin(scores, along, values[1]), result);
                 });
}

// `sign` multiplies the scores.
void DefineSoftmax(const std::string& name, const char* summary, decltype(nd::Softmax)* function,
                   double sign) {
  Define(name + "(data, axis=-1, temperature=None, dtype=None, use_length=False)", summary,
         [=](In data, int64_t axis, std::optional<double> temperature, std::optional<DType> dtype,
             std::optional<bool> use_length) {
           if (use_length == true) throw InvalidArgument("only softmax takes use_length=True");
           return function(data, axis, sign * temperature.value_or(1), dtype);
         })
      .TakesFloats()
      .KeepsShape()
      .TypedBy("dtype");
}

const bool kNormalizationDefined = [] {
  Define("L2Normalization(data, eps=1e-10, mode=instance)", "Each sample divided by its length.",
         L2Normalization)
      .TakesFloats()
      .KeepsShape();
  AsChannelLayer(
      Define("LayerNorm(data, gamma, beta, axis=-1, eps=1e-05, output_mean_var=False)",
             "The values standardised along an axis, then scaled and shifted.",
             [](In data, In gamma, In beta, int64_t axis, double eps, bool /*output_mean_var*/) {
               return nd::LayerNorm(data, gamma, beta, axis, eps);
             }))
      .Roles({Role::kData, Role::kWeight, Role::kWeight});
  AsChannelLayer(
      Define("BatchNorm(data, gamma, beta, moving_mean, moving_var, eps=0.001, momentum=0.9, "
             "fix_gamma=True, use_global_stats=False, output_mean_var=False, axis=1)",
             "The values standardised by the stored statistics, or while training the batch's, "
             "then scaled and shifted.",
             MxnetBatchNorm))
      .Aliases({"BatchNorm_v1"})
      .Roles({Role::kData, Role::kWeight, Role::kWeight, Role::kState, Role::kState})
      .Initialises({{"moving_mean", R"(["zero", {}])"}, {"moving_var", R"(["one", {}])"}})
      .InfersTypes([](const Call&, DTypes& dtypes) {  // the statistics of narrow data are float32
        const std::optional<DType> data = dtypes.in[0];
        for (size_t i = 1; data && i < dtypes.in.size(); ++i) dtypes.Suggest(i, ComputeType(*data));
      })
      .Ignores<bool>({"cudnn_off"})
      .Ignores<double>({"min_calib_range", "max_calib_range"});

  Define("softmax(data, length, axis=-1, temperature=None, dtype=None, use_length=False)",
         "Scores as probabilities along an axis.", MxnetSoftmax)
      .Counts([](Call& call) {
        call.num_inputs = call.Get<std::optional<bool>>("use_length") == true ? 2 : 1;
      })
      .Roles({Role::kData, Role::kSelector})
      .TakesFloats()
      .TypedBy("dtype")
      .InfersShapes([](const Call& call, Shapes& shapes) {
        if (const auto& data = shapes.in[0])
          shapes.Suggest(1, WithoutAxis(*data, call.Get<int64_t>("axis")));
      });
  DefineSoftmax("log_softmax", "The logarithm of the softmax.", nd::LogSoftmax, 1);
  DefineSoftmax("softmin", "The softmax of the negated scores.", nd::Softmax, -1);
  Define("SoftmaxActivation(data, mode=instance)",
         "The softmax along the last axis, or the channels.",
         [](In data, Text mode) {
           return nd::Softmax(data, Choose("mode", mode, {"instance", "channel"}) == 1 ? 1 : -1);
         })
      .TakesFloats()
      .KeepsShape();
  return true;
}();

}  // namespace
}  // namespace mxpool
