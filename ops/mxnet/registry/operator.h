// The registry, in which an operator is defined once for nd, sym and graphs read from JSON:
//
//   Define<ClipParams>("clip", {"data"}, "The values, limited to a range.",
//                      [](const ClipParams& params, const Arrays& in) { return ...; });
#pragma once

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ops/engine/array/ndarray.h"
#include "ops/mxnet/registry/attributes.h"
#include "ops/mxnet/registry/signature.h"

namespace mxpool {

enum class Function;

using Arrays = std::vector<NDArray>;
using Names = std::vector<std::string>;

// An operator with its settings parsed.
struct Call {
  static constexpr int64_t kAnyNumber = -1;
  static constexpr int64_t kMostOutputs = 100'000;

  int64_t num_inputs;
  int64_t num_outputs;
  std::function<Arrays(const Arrays&)> run;  // takes every input in its dense form
  std::any params;                           // the typed settings, for the other rules
  Attributes attributes = {};                // as they were given, for the rules of gradients
};

// Wraps a rule that takes typed settings as a rule that takes a Call.
template <typename Result, typename Params, typename Known>
auto OfCall(Result (*rule)(const Params&, Known&)) {
  return [rule](const Call& call, Known& known) {
    return rule(std::any_cast<const Params&>(call.params), known);
  };
}

struct MXPOOL_API Operator {
  static const Operator* Find(const std::string& name);
  // The names of all operators, including aliases.
  static Names AllNames();

  // Parses the settings. Errors name the operator.
  Call Configure(const Attributes& attributes) const;
  // Takes an array for each input. The label may be left out, and is read only by a gradient.
  Arrays Run(const Call& call, const Arrays& arrays) const;

  Operator& Aliases(const Names& aliases);
  // Accepts settings of type T that matter only to gradients or to MXNet's own kernels. "*" accepts
  // any setting.
  template <typename T>
  Operator& Ignores(const Names& keys) {
    const auto check = [](std::string_view text) {
      std::optional<T> value;
      return Parse(text, value);
    };
    for (const std::string& key : keys) ignored.push_back({key, check});
    return *this;
  }
  // Sets a role for each input, or one role for all. The default is kData.
  Operator& Roles(std::vector<Role> each);
  // Sets the initialiser, in MXNet's notation, of the variable that is created for this input.
  Operator& Initialises(const std::string& input, const std::string& initializer) {
    initializers[input] = initializer;
    return *this;
  }
  // Declares that the output and the inputs that are read all have the same shape.
  Operator& KeepsShape();
  // If the rule gives the outputs' shapes, inference does not build the result over placeholders.
  template <typename Params>
  Operator& InfersShapes(void (*rule)(const Params&, Shapes&)) {
    shape_rule = OfCall(rule);
    return *this;
  }
  template <typename Params>
  Operator& InfersTypes(void (*rule)(const Params&, DTypes&)) {
    type_rule = OfCall(rule);
    return *this;
  }
  // The rule returns the limit that ids must stay below, or 0 if there is none or it is unknown.
  template <typename Params>
  Operator& LimitsIds(int64_t (*rule)(const Params&, const Shapes&)) {
    id_limit = OfCall(rule);
    return *this;
  }
  // The rule returns how wide the first input's rows must be, judging by the other inputs, or 0.
  template <typename Params>
  Operator& NeedsWidth(int64_t (*rule)(const Params&, const Shapes&)) {
    row_width = OfCall(rule);
    return *this;
  }
  // Declares that the operator maps this function over its inputs, with its scalar, if any, as the
  // second operand.
  Operator& Applies(Function elementwise);

  Role RoleOf(size_t input) const;
  bool takes_label() const { return !roles.empty() && roles.back() == Role::kLabel; }

  struct Ignored {
    std::string key;
    const char* (*check)(std::string_view text);  // as Parse
  };
  using LengthRule = std::function<int64_t(const Call&, const Shapes&)>;

  std::string name;
  std::string summary;
  Names inputs;  // empty if there are none, or any number
  std::vector<std::pair<std::string, std::string>> settings;  // with defaults; "" if required
  std::vector<Ignored> ignored;
  std::vector<Role> roles;
  Attributes initializers;
  bool keeps_shape = false;
  std::optional<Function> function;
  std::function<Call(const Attributes&)> configure;
  // Each of these may be empty.
  std::function<void(const Call&, Shapes&)> shape_rule;
  std::function<void(const Call&, DTypes&)> type_rule;
  LengthRule id_limit;
  LengthRule row_width;
};

struct NoParams : Parameters<NoParams> {
  DMLC_DECLARE_PARAMETER(NoParams) { static_cast<void>(manager); }
};

Operator& NewOperator(const std::string& name);

// Operator::Run hands each call to the dispatch, which chooses a rule by the inputs' storage types.
using Dispatch = Arrays (*)(const Operator& op, const Call& call, const Arrays& arrays);
void SetDispatch(Dispatch dispatch);
// While the thread records, Operator::Run hands each call to the recorder instead, together with
// its label and the dispatch.
using Recorder = Arrays (*)(const Operator& op, const Call& call, const Arrays& arrays,
                            Dispatch dispatch);
void SetRecorder(Recorder recorder);

// For static initialisers. `run` returns an array or several.
template <typename Params, typename Run>
Operator& Define(const std::string& name, const Names& inputs, const std::string& summary,
                 Run run) {
  Operator& op = NewOperator(name);
  op.summary = summary;
  op.inputs = inputs;
  for (const dmlc::ParamFieldInfo& field : Params::__FIELDS__()) {
    op.settings.emplace_back(field.name, field.description);
  }
  const int64_t declared = inputs.empty() ? Call::kAnyNumber : static_cast<int64_t>(inputs.size());
  op.configure = [declared, run](const Attributes& attributes) {
    Params params;
    params.InitAllowUnknown(attributes);
    return Call{params.NumInputs(declared), params.NumOutputs(),
                [params, run](const Arrays& in) { return Arrays{run(params, in)}; }, params};
  };
  return op;
}

// The inputs as an operator reads them (NDArray::Operand), on the context that it runs on.
MXPOOL_API std::vector<ExprPtr> Operands(const Arrays& arrays);
inline ExprPtr Operand(const NDArray& array) { return array.Operand(array.context()); }
Context ContextOf(const Arrays& arrays);

// Mixed dtypes are an error, as in MXNet.
void RequireSameDType(DType a, DType b);
void RequireFloats(DType dtype);
void RequireShape(const char* input, const Shape& actual, const Shape& expected);

}  // namespace mxpool
