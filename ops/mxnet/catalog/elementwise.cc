// MXNet's elementwise operators.
#include <cmath>

#include "ops/engine/array/mode.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/random/random.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {

DMLC_REGISTER_PARAMETER(ClipParams);
DMLC_REGISTER_PARAMETER(ScalarParams);

namespace {

struct ActivationParams : Parameters<ActivationParams> {
  std::string act_type;
  DMLC_DECLARE_PARAMETER(ActivationParams) { DMLC_DECLARE_FIELD(act_type); }
};

struct LeakyParams : Parameters<LeakyParams> {
  std::string act_type;
  Number slope, lower_bound, upper_bound;
  DMLC_DECLARE_PARAMETER(LeakyParams) {
    DMLC_DECLARE_FIELD(act_type).set_default("leaky");
    DMLC_DECLARE_FIELD(slope).set_default("0.25");
    DMLC_DECLARE_FIELD(lower_bound).set_default("0.125");
    DMLC_DECLARE_FIELD(upper_bound).set_default("0.334");
  }
  int64_t NumInputs(int64_t /*declared*/) const { return act_type == "prelu" ? 2 : 1; }
};

struct HardSigmoidParams : Parameters<HardSigmoidParams> {
  Number alpha, beta;
  DMLC_DECLARE_PARAMETER(HardSigmoidParams) {
    DMLC_DECLARE_FIELD(alpha).set_default("0.2");
    DMLC_DECLARE_FIELD(beta).set_default("0.5");
  }
};

DMLC_REGISTER_PARAMETER(HardSigmoidParams);
DMLC_REGISTER_PARAMETER(ActivationParams);
DMLC_REGISTER_PARAMETER(LeakyParams);

NDArray MapArray(Function function, const NDArray& array, Number scalar = {}) {
  return NDArray::Result(Map(function, Operand(array), scalar));
}

Operator& DefineUnary(const char* name, Function function, const char* summary) {
  return Define<NoParams>(
             name, {"data"}, summary,
             [function](const NoParams&, const Arrays& in) { return MapArray(function, in[0]); })
      .Applies(function)
      .KeepsShape();
}

void RequireEqualShapes(const Arrays& in) {
  for (const NDArray& array : in) {
    if (array.shape() == in[0].shape()) continue;
    throw InvalidArgument(StrCat("shapes ", in[0].shape(), " and ", array.shape(),
                                 " differ; only the broadcast_ operators broadcast"));
  }
}

// The names of one function's forms: the first of each is MXNet 1.9's, and the others are aliases.
struct Binary {
  Function function;
  const char* what;
  Names broadcast;
  Names elementwise;
  Names scalar;
  Names scalar_first = {};
};

void DefineBinary(const Binary& binary) {
  const Function function = binary.function;
  const auto aliases = [](const Names& names) { return Names(names.begin() + 1, names.end()); };
  for (const bool broadcasts : {true, false}) {
    const Names& names = broadcasts ? binary.broadcast : binary.elementwise;
    Operator& op =
        Define<NoParams>(
            names[0], {"lhs", "rhs"},
            StrCat(binary.what, broadcasts ? ", with broadcasting." : ", of arrays of one shape."),
            [function, broadcasts](const NoParams&, const Arrays& in) {
              if (!broadcasts) RequireEqualShapes(in);
              const std::vector<ExprPtr> operands = Operands(in);
              return NDArray::Result(Simplify(Map(function, operands[0], operands[1])));
            })
            .Aliases(aliases(names))
            .Applies(function);
    if (!broadcasts) op.KeepsShape();
  }
  for (const bool first : {false, true}) {
    const Names& names = first ? binary.scalar_first : binary.scalar;
    if (names.empty()) continue;
    Operator& op =
        Define<ScalarParams>(names[0], {"data"}, StrCat(binary.what, ", with a scalar."),
                             [function, first](const ScalarParams& params, const Arrays& in) {
                               if (!first) return MapArray(function, in[0], params.scalar);
                               return NDArray::Result(Map(function, params.scalar, Operand(in[0])));
                             })
            .Aliases(aliases(names))
            .Ignores<bool>({"is_int"})
            .KeepsShape();
    if (!first) op.Applies(function);
  }
}

void DefineArithmetic() {
  // clang-format off
  const Binary binaries[] = {
      {Function::kAdd, "The sum", {"broadcast_add", "broadcast_plus"},
       {"elemwise_add", "_Plus", "_plus", "_add", "_grad_add"}, {"_plus_scalar", "_PlusScalar"}},
      {Function::kSubtract, "The difference", {"broadcast_sub", "broadcast_minus"},
       {"elemwise_sub", "_Minus", "_minus", "_sub"}, {"_minus_scalar", "_MinusScalar"},
       {"_rminus_scalar", "_RMinusScalar"}},
      {Function::kMultiply, "The product", {"broadcast_mul"}, {"elemwise_mul", "_Mul", "_mul"},
       {"_mul_scalar", "_MulScalar"}},
      {Function::kDivide, "The quotient", {"broadcast_div"}, {"elemwise_div", "_Div", "_div"},
       {"_div_scalar", "_DivScalar"}, {"_rdiv_scalar", "_RDivScalar"}},
      {Function::kModulo, "The remainder", {"broadcast_mod"}, {"_mod", "_Mod"},
       {"_mod_scalar", "_ModScalar"}, {"_rmod_scalar", "_RModScalar"}},
      {Function::kPower, "The power", {"broadcast_power"}, {"_power", "_Power"},
       {"_power_scalar", "_PowerScalar"}, {"_rpower_scalar", "_RPowerScalar"}},
      {Function::kMaximum, "The larger value", {"broadcast_maximum"}, {"_maximum", "_Maximum"},
       {"_maximum_scalar", "_MaximumScalar"}},
      {Function::kMinimum, "The smaller value", {"broadcast_minimum"}, {"_minimum", "_Minimum"},
       {"_minimum_scalar", "_MinimumScalar"}},
  };
  // clang-format on
  for (const Binary& binary : binaries) DefineBinary(binary);
}

// The rows of the function table that have a summary, under MXNet's regular names.
void DefineTableRows() {
  for (const FunctionRow& row : kFunctionTable) {
    const std::string name = row.name;
    if (*row.summary == '\0') continue;
    if (row.operands == 1) {
      DefineUnary(row.name, row.function, StrCat(row.summary, '.').c_str());
    } else {
      DefineBinary({row.function,
                    row.summary,
                    {"broadcast_" + name},
                    {"_" + name},
                    {"_" + name + "_scalar"}});
    }
  }
}

NDArray RunActivation(const ActivationParams& params, const Arrays& in) {
  constexpr Function kFunctions[] = {Function::kRelu, Function::kSigmoid, Function::kTanh,
                                     Function::kSoftrelu, Function::kSoftsign};
  const int choice =
      Choose("act_type", params.act_type, {"relu", "sigmoid", "tanh", "softrelu", "softsign"});
  return NDArray::Result(Map(kFunctions[choice], Operand(in[0])));
}

// Lines PReLU's slopes up with the channels and the batch, which are axes 1 and 0, from the back.
ExprPtr AlignedSlopes(const ExprPtr& slopes, const Shape& data) {
  const Shape& given = slopes->shape();
  Shape aligned(std::vector<int64_t>(data.rank(), 1));
  int left = given.rank();
  for (int axis = std::min(data.rank(), 2) - 1; axis >= 0 && left > 0; --axis) {
    if (given[left - 1] == data[axis] || given[left - 1] == 1)
      aligned = aligned.With(axis, given[--left]);
  }
  if (left > 0)
    throw InvalidArgument(StrCat("slopes of shape ", given, " fit neither axis 1 nor 0 of ", data));
  return Reshape(slopes, aligned);
}

ExprPtr Leaky(const LeakyParams& params, const std::vector<ExprPtr>& in) {
  constexpr double kSeluAlpha = 1.6732632423543772;
  constexpr double kSeluScale = 1.0507009873554805;
  const std::string& type = params.act_type;
  Choose("act_type", type, {"leaky", "elu", "gelu", "prelu", "rrelu", "selu"});
  if (type == "leaky") return Map(Function::kLeaky, in[0], params.slope);
  if (type == "elu") return Map(Function::kElu, in[0], params.slope);
  if (type == "gelu") return Map(Function::kGelu, in[0]);
  if (type == "rrelu" && ThreadMode().is_training) {
    const Term unit =
        Random(Distribution::kUniform, in[0]->context(), in[0]->shape(), in[0]->dtype());
    const Term slopes =
        unit * (params.upper_bound.real - params.lower_bound.real) + params.lower_bound.real;
    return Map(Function::kLeaky, in[0], Cast(slopes.expr, in[0]->dtype()));
  }
  if (type == "rrelu") {
    return Map(Function::kLeaky, in[0],
               Number::Of((params.lower_bound.real + params.upper_bound.real) / 2));
  }
  if (type == "selu") {
    return Map(Function::kMultiply, Map(Function::kElu, in[0], Number::Of(kSeluAlpha)),
               Number::Of(kSeluScale));
  }
  return Map(Function::kLeaky, in[0], AlignedSlopes(in[1], in[0]->shape()));
}

NDArray RunHardSigmoid(const HardSigmoidParams& params, const Arrays& in) {
  RequireFloats(in[0].dtype());
  const Term line =
      Term(Cast(Operand(in[0]), ComputeType(in[0].dtype()))) * params.alpha.real + params.beta.real;
  // The bounds come first, so that a value that lies on one gets no gradient.
  return NDArray::Result(
      Cast(Of(Function::kMinimum, 1, Of(Function::kMaximum, 0, line)).expr, in[0].dtype()));
}

void LeakyShapes(const LeakyParams& /*params*/, Shapes& shapes) {
  if (const auto& data = shapes.in[0]) shapes.Suggest(1, {data->rank() > 1 ? (*data)[1] : 1});
}

// Adds in pairs, so that the expression's depth grows with the logarithm of the number of inputs.
NDArray RunAddN(const NoParams& /*params*/, const Arrays& in) {
  RequireEqualShapes(in);
  std::vector<ExprPtr> sums = Operands(in);
  for (size_t gap = 1; gap < sums.size(); gap *= 2) {
    for (size_t i = 0; i + gap < sums.size(); i += 2 * gap)
      sums[i] = Map(Function::kAdd, sums[i], sums[i + gap]);
  }
  return NDArray::Result(sums[0]);
}

NDArray Identity(const NoParams& /*params*/, const Arrays& in) {
  return NDArray::Result(Operand(in[0]));
}

// A column of predictions has a vector of labels.
void RegressionShapes(const NoParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  if (data) shapes.Suggest(1, data->rank() == 2 && data->back() == 1 ? Shape{(*data)[0]} : *data);
}

void SvmShapes(const NoParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  if (data && data->rank() > 0)
    shapes.Suggest(1, AtLeastOneAxis(data->Replace(data->rank() - 1, {})));
}

void DefineHeads() {
  const char* same = "The input. In training, its gradient is that of the layer's loss.";
  const std::vector<Role> labelled = {Role::kData, Role::kLabel};
  Define<NoParams>("_copy", {"data"}, "The input.", Identity)
      .Aliases({"identity"})
      .Roles({Role::kMoved})
      .KeepsShape();
  Define<NoParams>("BlockGrad", {"data"}, "The input, through which no gradient flows.", Identity)
      .Aliases({"stop_gradient"})
      .Roles({Role::kMoved})
      .KeepsShape();
  Define<NoParams>("MakeLoss", {"data"}, "The input, marked as a loss to minimise.", Identity)
      .Aliases({"make_loss"})
      .Ignores<Number>({"grad_scale", "valid_thresh"})
      .Ignores<std::string>({"normalization"})
      .KeepsShape();
  for (const char* name : {"LinearRegressionOutput", "MAERegressionOutput"}) {
    Define<NoParams>(name, {"data", "label"}, same, Identity)
        .Roles(labelled)
        .InfersShapes(RegressionShapes)
        .Ignores<Number>({"grad_scale"});
  }
  Define<NoParams>("SVMOutput", {"data", "label"}, same, Identity)
      .Roles(labelled)
      .InfersShapes(SvmShapes)
      .Ignores<Number>({"margin", "regularization_coefficient"})
      .Ignores<bool>({"use_linear"});
  Define<NoParams>(
      "LogisticRegressionOutput", {"data", "label"}, "The sigmoid of the data.",
      [](const NoParams&, const Arrays& in) { return MapArray(Function::kSigmoid, in[0]); })
      .Roles(labelled)
      .InfersShapes(RegressionShapes)
      .Ignores<Number>({"grad_scale"});
}

const bool kElementwiseDefined = [] {
  DefineArithmetic();
  DefineHeads();
  DefineTableRows();
  DefineUnary("fix", Function::kTrunc, "The values rounded towards 0.");
  Define<HardSigmoidParams>("hard_sigmoid", {"data"}, "alpha * x + beta, limited to 0 and 1.",
                            RunHardSigmoid)
      .KeepsShape();
  Define<ActivationParams>("Activation", {"data"}, "relu, sigmoid, tanh, softrelu or softsign.",
                           RunActivation)
      .KeepsShape();
  Define<LeakyParams>("LeakyReLU", {"data", "gamma"}, "leaky, elu, gelu, prelu, rrelu or selu.",
                      [](const LeakyParams& params, const Arrays& in) {
                        return NDArray::Result(Leaky(params, Operands(in)));
                      })
      .Roles({Role::kData, Role::kWeight})
      .Initialises("gamma", R"(["Constant", {"value": 0.25}])")
      .InfersShapes(LeakyShapes);
  Define<ClipParams>("clip", {"data"}, "The values, limited to a range.",
                     [](const ClipParams& params, const Arrays& in) {
                       return MapArray(Function::kMinimum,
                                       MapArray(Function::kMaximum, in[0], params.a_min),
                                       params.a_max);
                     })
      .KeepsShape();
  Define<NoParams>("add_n", {}, "The sum of arrays of one shape.", RunAddN)
      .Aliases({"ElementWiseSum"})
      .Ignores<int64_t>({"num_args"})
      .KeepsShape();
  for (const auto& [name, value] : {std::pair("zeros_like", 0), std::pair("ones_like", 1)}) {
    Define<NoParams>(
        name, {"data"}, StrCat("An array like the data that holds only ", value, '.'),
        [number = Number::Of(value)](const NoParams&, const Arrays& in) {
          return NDArray::Result(Constant(in[0].context(), in[0].shape(), in[0].dtype(), number));
        })
        .KeepsShape();
  }
  return true;
}();

}  // namespace
}  // namespace mxpool
