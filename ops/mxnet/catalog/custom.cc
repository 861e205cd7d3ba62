#include "ops/mxnet/catalog/custom.h"

namespace mxpool {
namespace {

CustomOperators& Supplied() {
  static auto& operators = *new CustomOperators;  // outlasts the interpreter that supplied them
  return operators;
}

Call Configure(const Attributes& settings) {
  if (!Supplied().run) throw InvalidArgument("no custom operator is registered");
  return {Call::kAnyNumber,
          Supplied().count_outputs(settings),
          [settings](const Arrays& in) { return Supplied().run(settings, in); },
          {}};
}

Operator& DefineCustom() {
  Operator& op = NewOperator("Custom").Ignores<std::string>({"*"});
  op.summary = "An operator that was registered as op_type, with its own settings.";
  op.configure = Configure;
  op.shape_rule = [](const Call& call, Shapes& known) {
    if (known.in[0]) Supplied().infer(call.attributes, known);
  };
  return op;
}

[[maybe_unused]] const Operator& kCustom = DefineCustom();

}  // namespace

void SetCustomOperators(CustomOperators operators) { Supplied() = std::move(operators); }

}  // namespace mxpool
