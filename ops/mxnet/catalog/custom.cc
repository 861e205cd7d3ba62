#include "ops/mxnet/catalog/custom.h"

namespace mxpool {
namespace {

CustomOperators& Supplied() {
  static auto& operators = *new CustomOperators;  // outlasts the interpreter that supplied them
  return operators;
}

Operator& DefineCustom() {
  Operator& op = NewOperator("Custom").MixesDTypes();
  op.summary = "An operator that was registered as op_type, with its own settings.";
  op.num_inputs = Call::kAnyNumber;
  op.takes_any_setting = true;
  op.run = [](const Call& call, const Arrays& in, Dialect) {
    return Supplied().run(call.others, in);
  };
  op.shape_rule = [](const Call& call, Shapes& known) {
    if (known.in[0]) Supplied().infer(call.others, known);
  };
  return op.Counts([](Call& call) {
    if (!Supplied().run) throw InvalidArgument("no custom operator is registered");
    call.num_outputs = Supplied().count_outputs(call.others);
  });
}

[[maybe_unused]] const Operator& kCustom = DefineCustom();

}  // namespace

void SetCustomOperators(CustomOperators operators) { Supplied() = std::move(operators); }

}  // namespace mxpool
