// MXNet's elementwise operators.
#include "ops/families/convert/functions.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/term.h"
#include "ops/families/random/random.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/catalog/python_names.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

using Scalar = const nd::Operand&;

NDArray Applied(Dialect dialect, Function function, const nd::Operand& a,
                const nd::Operand& b = 0) {
  const nd::MaybeArray& first = a.array ? a.array : b.array;
  return dialect.is_graph && first ? nd::ApplyIn(first->dtype(), function, a, b)
                                   : nd::Apply(function, a, b);
}

void DefineUnary(const std::string& name, Function function, const std::string& summary) {
  Define(name + "(data)", summary,
         [function](In data, Dialect dialect) { return Applied(dialect, function, data); })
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

// The names of one function's forms. The first of each is MXNet 1.9's, and the others are aliases.
// Python's operators on symbols use the second, if there is one.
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
  const auto define = [&](const Names& names, const char* arguments, const char* how,
                          const auto& run) -> Operator& {
    return Define(names[0] + arguments, StrCat(binary.what, how), run)
        .Aliases({names.begin() + 1, names.end()})
        .Applies(function);
  };
  define(
      binary.broadcast, "(lhs, rhs)", ", with broadcasting.",
      [function](In lhs, In rhs, Dialect dialect) { return Applied(dialect, function, lhs, rhs); });
  define(binary.elementwise, "(lhs, rhs)", ", of arrays of one shape.",
         [function](In lhs, In rhs, Dialect dialect) {
           RequireEqualShapes({lhs, rhs});
           return Applied(dialect, function, lhs, rhs);
         })
      .KeepsShape();
  for (const bool first : {false, true}) {
    const Names& names = first ? binary.scalar_first : binary.scalar;
    if (names.empty()) continue;
    define(names, "(data, scalar=1)", ", with a scalar.",
           [function, first](In data, Scalar scalar, Dialect dialect) {
             return first ? Applied(dialect, function, scalar, data)
                          : Applied(dialect, function, data, scalar);
           })
        .Ignores<bool>({"is_int"})
        .KeepsShape();
  }
  const auto used = [](const Names& names) { return names[std::min<size_t>(names.size() - 1, 1)]; };
  const Names& reflected = binary.scalar_first.empty() ? binary.scalar : binary.scalar_first;
  Arithmetic()[RowOf(function).name] = {
      binary.what, used(binary.elementwise), used(binary.scalar),
      RowOf(function).domain == Domain::kTest ? "" : used(reflected)};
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
      DefineUnary(row.name, row.function, StrCat(row.summary, '.'));
    } else {
      DefineBinary({row.function,
                    row.summary,
                    {"broadcast_" + name},
                    {"_" + name},
                    {"_" + name + "_scalar"}});
    }
  }
}

NDArray Activation(In data, Text act_type, Dialect dialect) {
  constexpr Function kFunctions[] = {Function::kRelu, Function::kSigmoid, Function::kTanh,
                                     Function::kSoftrelu, Function::kSoftsign};
  const int choice =
      Choose("act_type", act_type, {"relu", "sigmoid", "tanh", "softrelu", "softsign"});
  return Applied(dialect, kFunctions[choice], nd::DenseForm(data));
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

NDArray LeakyRelu(In data, MaybeIn gamma, Text type, double slope, double lower, double upper,
                  Dialect dialect) {
  constexpr double kSeluAlpha = 1.6732632423543772;
  constexpr double kSeluScale = 1.0507009873554805;
  Choose("act_type", type, {"leaky", "elu", "gelu", "prelu", "rrelu", "selu"});
  const DType dtype = dialect.is_graph
                          ? data.dtype()
                          : FloatFor(gamma ? PromotedType({data, *gamma}) : data.dtype());
  return Derived("LeakyReLU", gamma ? Arrays{data, *gamma} : Arrays{data}, [=](const Arrays& in) {
    const std::vector<ExprPtr> values = Operands(in);
    const ExprPtr x = Cast(values[0], dtype);
    if (type == "gelu") return Map(Function::kGelu, x);
    if (type == "elu") return Of(Function::kElu, x, slope).expr;
    if (type == "selu") return (Of(Function::kElu, x, kSeluAlpha) * kSeluScale).expr;
    if (type == "prelu")
      return Map(Function::kLeaky, x, AlignedSlopes(Cast(values[1], dtype), x->shape()));
    if (type == "leaky" || !ThreadMode().is_training)
      return Of(Function::kLeaky, x, type == "leaky" ? slope : (lower + upper) / 2).expr;
    const Term unit = Random(Distribution::kUniform, x->context(), x->shape(), dtype);
    return Map(Function::kLeaky, x, Cast((unit * (upper - lower) + lower).expr, dtype));
  });
}

NDArray HardSigmoid(In data, double alpha, double beta) {
  return Derived("hard_sigmoid", {data}, [=](const Arrays& in) {
    const DType dtype = FloatFor(in[0].dtype());
    const Term line = Term(Cast(ValuesOf(in[0]), ComputeType(dtype))) * alpha + beta;
    // The bounds come first, so that a value that lies on one gets no gradient.
    return Cast(Of(Function::kMinimum, 1, Of(Function::kMaximum, 0, line)).expr, dtype);
  });
}

NDArray Clip(In data, Scalar least, Scalar most, Dialect dialect) {
  return Recorded("clip", {data}, [=](const Arrays& in) {
    return Applied(dialect, Function::kMinimum, Applied(dialect, Function::kMaximum, in[0], least),
                   most);
  });
}

NDArray AddN(const Arrays& in, Dialect dialect) {
  RequireEqualShapes(in);
  const nd::Array sum = nd::AddAll({in.begin(), in.end()});
  return dialect.is_graph && sum.dtype() != in[0].dtype() ? nd::AsType(sum, in[0].dtype()) : sum;
}

const bool kElementwiseDefined = [] {
  DefineArithmetic();
  DefineTableRows();
  DefineUnary("fix", Function::kTrunc, "The values rounded towards 0.");
  Define("hard_sigmoid(data, alpha=0.2, beta=0.5)", "alpha * x + beta, limited to 0 and 1.",
         HardSigmoid)
      .TakesFloats()
      .Elementwise()
      .KeepsShape();
  Define("Activation(data, act_type)", "relu, sigmoid, tanh, softrelu or softsign.", Activation)
      .Elementwise()
      .KeepsShape();
  Define("LeakyReLU(data, gamma, act_type=leaky, slope=0.25, lower_bound=0.125, upper_bound=0.334)",
         "leaky, elu, gelu, prelu, rrelu or selu.", LeakyRelu)
      .Counts([](Call& call) {
        call.num_inputs = call.Get<std::string>("act_type") == "prelu" ? 2 : 1;
      })
      .Roles({Role::kData, Role::kWeight})
      .Initialises({{"gamma", R"(["Constant", {"value": 0.25}])"}})
      .Elementwise()
      .InfersShapes([](const Call&, Shapes& shapes) {
        if (const auto& data = shapes.in[0]) shapes.Suggest(1, {data->rank() > 1 ? (*data)[1] : 1});
      });
  Define("clip(data, a_min, a_max)", "The values, limited to a range.", Clip)
      .Elementwise()
      .KeepsShape();
  Define("add_n()", "The sum of arrays of one shape.", AddN)
      .Aliases({"ElementWiseSum"})
      .Ignores<int64_t>({"num_args"})
      .Applies(Function::kAdd)
      .KeepsShape();
  return true;
}();

}  // namespace

std::map<std::string, ArithmeticForms>& Arithmetic() {
  static auto* const forms = new std::map<std::string, ArithmeticForms>;
  return *forms;
}

}  // namespace mxpool
