// MXNet's forms of the softmax.
#include "ops/families/reduce/softmax.h"

#include <cmath>

#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct SoftmaxParams : Parameters<SoftmaxParams> {
  int64_t axis;
  std::optional<Number> temperature;
  std::optional<DType> dtype;
  std::optional<bool> use_length;
  DMLC_DECLARE_PARAMETER(SoftmaxParams) {
    DMLC_DECLARE_FIELD(axis).set_default("-1");
    DMLC_DECLARE_FIELD(temperature).set_default("None");
    DMLC_DECLARE_FIELD(dtype).set_default("None");
    DMLC_DECLARE_FIELD(use_length).set_default("False");
  }
  int64_t NumInputs(int64_t declared) const {
    if (!use_length.value_or(false)) return 1;
    if (declared == 1) throw InvalidArgument("only softmax takes use_length=True");
    return declared;
  }
};

// Gradients parse grad_scale, ignore_label and use_ignore from the call's text. Their fields check
// them, and hold their places in MXNet's order.
struct SoftmaxOutputParams : Parameters<SoftmaxOutputParams> {
  Number grad_scale, ignore_label;
  bool multi_output, use_ignore, preserve_shape;
  DMLC_DECLARE_PARAMETER(SoftmaxOutputParams) {
    DMLC_DECLARE_FIELD(grad_scale).set_default("1");
    DMLC_DECLARE_FIELD(ignore_label).set_default("-1");
    DMLC_DECLARE_FIELD(multi_output).set_default("False");
    DMLC_DECLARE_FIELD(use_ignore).set_default("False");
    DMLC_DECLARE_FIELD(preserve_shape).set_default("False");
  }
};

struct SoftmaxActivationParams : Parameters<SoftmaxActivationParams> {
  std::string mode;
  DMLC_DECLARE_PARAMETER(SoftmaxActivationParams) {
    DMLC_DECLARE_FIELD(mode).set_default("instance");
  }
};

DMLC_REGISTER_PARAMETER(SoftmaxParams);
DMLC_REGISTER_PARAMETER(SoftmaxOutputParams);
DMLC_REGISTER_PARAMETER(SoftmaxActivationParams);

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

auto Normalising(bool logarithm, bool negates = false) {
  return [logarithm, negates](const SoftmaxParams& params, const Arrays& in) {
    RequireFloats(in[0].dtype());
    const DType dtype = params.dtype.value_or(in[0].dtype());
    RequireFloats(dtype);
    const int axis = in[0].shape().CheckAxis(params.axis);
    const std::vector<ExprPtr> operands = Operands(in);
    ExprPtr scores = Cast(operands[0], ComputeType(dtype));
    if (negates) scores = Map(Function::kNegative, scores);
    if (params.temperature && params.temperature->real != 1) {
      scores = Map(Function::kDivide, scores, *params.temperature);
    }
    return NDArray::Result(Cast(
        in.size() > 1 ? SoftmaxWithin(scores, axis, operands[1]) : Softmax(scores, axis, logarithm),
        dtype));
  };
}

void LengthShapes(const SoftmaxParams& params, Shapes& shapes) {
  if (const auto& data = shapes.in[0]) shapes.Suggest(1, WithoutAxis(*data, params.axis));
}

void SoftmaxTypes(const SoftmaxParams& params, DTypes& dtypes) { dtypes.out[0] = params.dtype; }

// Over one axis, or over all after the first taken together.
NDArray SoftmaxOfLayer(const NDArray& data, std::optional<int> axis) {
  RequireFloats(data.dtype());
  const ExprPtr scores = Reshape(Operand(data), axis ? data.shape() : AsMatrix(data.shape()));
  return NDArray::Result(
      Reshape(Softmax(scores, scores->shape().CheckAxis(axis.value_or(1)), false), data.shape()));
}

void LabelShapes(const SoftmaxOutputParams& params, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  if (!data) return;
  const Shape label = WithoutAxis(*data, params.multi_output ? 1 : -1);
  shapes.Suggest(1, params.multi_output ? AsMatrix(label) : label);
}

const bool kSoftmaxDefined = [] {
  Define<SoftmaxParams>("softmax", {"data", "length"}, "Scores as probabilities along an axis.",
                        Normalising(false))
      .Roles({Role::kData, Role::kSelector})
      .InfersShapes(LengthShapes)
      .InfersTypes(SoftmaxTypes);
  Define<SoftmaxParams>("log_softmax", {"data"}, "The logarithm of the softmax.", Normalising(true))
      .KeepsShape()
      .InfersTypes(SoftmaxTypes);
  Define<SoftmaxParams>("softmin", {"data"}, "The softmax of the negated scores.",
                        Normalising(false, true))
      .KeepsShape()
      .InfersTypes(SoftmaxTypes);
  Define<SoftmaxOutputParams>(
      "SoftmaxOutput", {"data", "label"}, "The softmax of each sample.",
      [](const SoftmaxOutputParams& params, const Arrays& in) {
        if (params.multi_output) return SoftmaxOfLayer(in[0], 1);
        return SoftmaxOfLayer(in[0], params.preserve_shape ? std::optional(-1) : std::nullopt);
      })
      .Aliases({"Softmax"})
      .Roles({Role::kData, Role::kLabel})
      .InfersShapes(LabelShapes)
      .Ignores<std::string>({"normalization"})
      .Ignores<bool>({"out_grad"})
      .Ignores<Number>({"smooth_alpha"});
  Define<SoftmaxActivationParams>(
      "SoftmaxActivation", {"data"}, "The softmax along the last axis, or the channels.",
      [](const SoftmaxActivationParams& params, const Arrays& in) {
        const bool by_channel = Choose("mode", params.mode, {"instance", "channel"}) == 1;
        return SoftmaxOfLayer(in[0], by_channel ? 1 : -1);
      })
      .KeepsShape();
  return true;
}();

}  // namespace
}  // namespace mxpool
