#include "ops/mxnet/registry/define.h"

namespace mxpool {

Operator& Declare(std::string_view schema, const std::string& summary,
                  const std::vector<Parameter>& parameters) {
  const size_t open = schema.find('(');
  Operator& op = NewOperator(std::string(schema.substr(0, open)));
  op.summary = summary;
  std::string_view left = schema.substr(open + 1, schema.size() - open - 2);
  for (const auto [kind, parse] : parameters) {
    if (kind == Parameter::kAllInputs) op.num_inputs = Call::kAnyNumber;
    if (kind == Parameter::kAllInputs || kind == Parameter::kDialect) continue;
    const std::string entry(Trim(left.substr(0, left.find(','))));
    CHECK(!entry.empty()) << schema;
    left.remove_prefix(std::min(left.find(','), left.size() - 1) + 1);
    if (const size_t sign = entry.find('='); kind == Parameter::kSetting) {
      op.AddSetting(entry.substr(0, sign), sign == entry.npos ? "" : entry.substr(sign + 1), parse);
      continue;
    }
    op.inputs.push_back(entry);
    ++op.num_inputs;
    if (kind == Parameter::kOptionalInput) op.optional_inputs.push_back(entry);
  }
  CHECK(left.empty()) << schema;
  return op;
}

}  // namespace mxpool
