// MXNet's normalising layers.
#include "ops/engine/array/mode.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/autograd/gradient.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/overwrite.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct L2Params : Parameters<L2Params> {
  Number eps;
  std::string mode;
  DMLC_DECLARE_PARAMETER(L2Params) {
    DMLC_DECLARE_FIELD(eps).set_default("1e-10");
    DMLC_DECLARE_FIELD(mode).set_default("instance");
  }
};

int64_t OneOutputUnless(bool output_mean_var) {
  if (output_mean_var) throw InvalidArgument("output_mean_var=True is not supported");
  return 1;
}

struct LayerNormParams : Parameters<LayerNormParams> {
  int64_t axis;
  Number eps;
  bool output_mean_var;
  DMLC_DECLARE_PARAMETER(LayerNormParams) {
    DMLC_DECLARE_FIELD(axis).set_default("-1");
    DMLC_DECLARE_FIELD(eps).set_default("1e-05");
    DMLC_DECLARE_FIELD(output_mean_var).set_default("False");
  }
  int64_t NumOutputs() const { return OneOutputUnless(output_mean_var); }
};

struct BatchNormParams : Parameters<BatchNormParams> {
  Number eps, momentum;
  bool fix_gamma, use_global_stats, output_mean_var;
  int64_t axis;
  DMLC_DECLARE_PARAMETER(BatchNormParams) {
    DMLC_DECLARE_FIELD(eps).set_default("0.001");
    DMLC_DECLARE_FIELD(momentum).set_default("0.9");
    DMLC_DECLARE_FIELD(fix_gamma).set_default("True");
    DMLC_DECLARE_FIELD(use_global_stats).set_default("False");
    DMLC_DECLARE_FIELD(output_mean_var).set_default("False");
    DMLC_DECLARE_FIELD(axis).set_default("1");
  }
  int64_t NumOutputs() const { return OneOutputUnless(output_mean_var); }
};

DMLC_REGISTER_PARAMETER(L2Params);
DMLC_REGISTER_PARAMETER(LayerNormParams);
DMLC_REGISTER_PARAMETER(BatchNormParams);

ExprPtr RootOf(const ExprPtr& squares, Number eps) {
  return Map(Function::kSqrt, Map(Function::kAdd, squares, eps));
}

NDArray RunL2(const L2Params& params, const Arrays& in) {
  RequireFloats(in[0].dtype());
  const int rank = in[0].shape().rank();
  const int mode = Choose("mode", params.mode, {"instance", "channel", "spatial"});
  if (rank < (mode == 0 ? 1 : mode + 1)) {
    throw InvalidArgument(
        StrCat("shape ", in[0].shape(), " has too few axes for mode ", params.mode));
  }
  Dims axes;
  for (int axis = mode == 2 ? 2 : 1; axis < (mode == 1 ? 2 : rank); ++axis) axes.push_back(axis);
  const ExprPtr data = Cast(Operand(in[0]), ComputeType(in[0].dtype()));
  const ExprPtr norm =
      RootOf(Reduce(Reduction::kSum, Map(Function::kSquare, data), axes), params.eps);
  return NDArray::Result(Cast(Map(Function::kDivide, data, norm), in[0].dtype()));
}

// The data in its ComputeType, then the parameters shaped to broadcast along `axis` of it.
std::vector<ExprPtr> DataAndChannels(const Arrays& in, int64_t given_axis) {
  RequireFloats(in[0].dtype());
  const Shape& shape = in[0].shape();
  const int axis = shape.CheckAxis(given_axis);
  const Names names = {"data", "gamma", "beta", "moving_mean", "moving_var"};
  std::vector<ExprPtr> operands = Operands(in);
  for (size_t i = 0; i < in.size(); ++i) {
    operands[i] = Cast(operands[i], ComputeType(in[0].dtype()));
    if (i == 0) continue;
    RequireShape(names[i].c_str(), in[i].shape(), {shape[axis]});
    operands[i] = Reshape(operands[i], AlongAxis(shape, axis));
  }
  return operands;
}

NDArray RunLayerNorm(const LayerNormParams& params, const Arrays& in) {
  const std::vector<ExprPtr> operands = DataAndChannels(in, params.axis);
  const Dims axes{in[0].shape().CheckAxis(params.axis)};
  const ExprPtr centred = Map(Function::kSubtract, operands[0], Mean(operands[0], axes));
  const ExprPtr spread = RootOf(Mean(Map(Function::kSquare, centred), axes), params.eps);
  const ExprPtr scaled =
      Map(Function::kMultiply, Map(Function::kDivide, centred, spread), operands[1]);
  return NDArray::Result(Cast(Map(Function::kAdd, scaled, operands[2]), in[0].dtype()));
}

// Puts the batch's statistics in the place of the moving ones, and moves those towards them.
void UseBatchStatistics(const BatchNormParams& params, const Arrays& in,
                        std::vector<ExprPtr>& operands) {
  const ExprPtr& data = operands[0];
  Dims axes;
  for (int axis = 0; axis < data->shape().rank(); ++axis) {
    if (axis != data->shape().CheckAxis(params.axis)) axes.push_back(axis);
  }
  const auto settled = [&](const ExprPtr& expr) {
    return data->bulk().abstract ? expr : StoredIfRoom(expr);
  };
  const ExprPtr mean = settled(Mean(data, axes));
  const ExprPtr variance =
      settled(Mean(Map(Function::kSquare, Map(Function::kSubtract, data, mean)), axes));
  if (!data->bulk().abstract && !ThreadMode().is_replaying) {
    const auto moved = [&](size_t number, const Term& fresh) {
      const NDArray& state = in[number];
      const double kept = params.momentum.real;
      const Term values = Term(operands[number]) * kept + fresh * (1 - kept);
      return ToStorageType(
          NDArray(Materialize(Cast(Reshape(values.expr, state.shape()), state.dtype()),
                              state.context(), "BatchNorm")),
          state.stype());
    };
    Arrays states{moved(3, mean), moved(4, variance)};
    operands[3] = operands[4] = nullptr;  // they would hold the states' buffers
    OverwriteAll({in[3], in[4]}, std::move(states));
  }
  operands[3] = mean;
  operands[4] = variance;
}

NDArray RunBatchNorm(const BatchNormParams& params, const Arrays& in) {
  std::vector<ExprPtr> operands = DataAndChannels(in, params.axis);
  if (ThreadMode().is_training && !params.use_global_stats)
    UseBatchStatistics(params, in, operands);
  const ExprPtr spread = RootOf(operands[4], params.eps);
  const ExprPtr scale = params.fix_gamma ? Map(Function::kReciprocal, spread)
                                         : Map(Function::kDivide, operands[1], spread);
  const ExprPtr scaled =
      Map(Function::kMultiply, Map(Function::kSubtract, operands[0], operands[3]), scale);
  return NDArray::Result(Cast(Map(Function::kAdd, scaled, operands[2]), in[0].dtype()));
}

template <typename Params>
void ChannelShapes(const Params& params, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  for (size_t i = 1; data && i < shapes.in.size(); ++i)
    shapes.Suggest(i, {(*data)[data->CheckAxis(params.axis)]});
}

// Statistics of float16 data are kept in float32.
void BatchNormTypes(const BatchNormParams& /*params*/, DTypes& dtypes) {
  const std::optional<DType> data = dtypes.in[0];
  for (size_t i = 1; data && i < dtypes.in.size(); ++i) dtypes.Suggest(i, ComputeType(*data));
}

const bool kNormalisationDefined = [] {
  Define<L2Params>("L2Normalization", {"data"}, "Each sample divided by its length.", RunL2)
      .KeepsShape();
  Define<LayerNormParams>("LayerNorm", {"data", "gamma", "beta"},
                          "The values standardised along an axis, then scaled and shifted.",
                          RunLayerNorm)
      .Roles({Role::kData, Role::kWeight, Role::kWeight})
      .InfersShapes(ChannelShapes<LayerNormParams>);
  Define<BatchNormParams>("BatchNorm", {"data", "gamma", "beta", "moving_mean", "moving_var"},
                          "The values standardised by the stored statistics, or while training the "
                          "batch's, then scaled and shifted.",
                          RunBatchNorm)
      .Aliases({"BatchNorm_v1"})
      .Roles({Role::kData, Role::kWeight, Role::kWeight, Role::kState, Role::kState})
      .Initialises("moving_mean", R"(["zero", {}])")
      .Initialises("moving_var", R"(["one", {}])")
      .InfersShapes(ChannelShapes<BatchNormParams>)
      .InfersTypes(BatchNormTypes)
      .Ignores<bool>({"cudnn_off"})
      .Ignores<Number>({"min_calib_range", "max_calib_range"});
  return true;
}();

}  // namespace
}  // namespace mxpool
