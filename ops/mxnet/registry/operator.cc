#include "ops/mxnet/registry/operator.h"

#include <dmlc/registry.h>

#include <algorithm>

#include "ops/engine/array/mode.h"
#include "ops/engine/read/upload.h"

namespace dmlc {
DMLC_REGISTRY_ENABLE(mxpool::Operator);
}

namespace mxpool {
namespace {

using Registry = dmlc::Registry<Operator>;

Dispatch the_dispatch = nullptr;
Recorder the_recorder = nullptr;

template <typename Step>
auto Naming(const std::string& name, const Step& step) {
  try {
    return step();
  } catch (const InvalidArgument& error) {
    if (StartsWith(error.what(), name + ":")) throw;
    throw InvalidArgument(StrCat(name, ": ", error.what()));
  }
}

}  // namespace

DMLC_REGISTER_PARAMETER(NoParams);

Operator& NewOperator(const std::string& name) {
  CHECK(Registry::Find(name) == nullptr) << name;
  return Registry::Get()->__REGISTER__(name);
}

void SetDispatch(Dispatch dispatch) { the_dispatch = dispatch; }

void SetRecorder(Recorder recorder) { the_recorder = recorder; }

const Operator* Operator::Find(const std::string& name) {
  constexpr std::string_view kSparse = "_sparse_";
  const Operator* found = Registry::Find(name);
  if (found != nullptr || !StartsWith(name, kSparse)) return found;
  return Registry::Find(name.substr(kSparse.size()));
}

Names Operator::AllNames() { return Registry::ListAllNames(); }

Call Operator::Configure(const Attributes& attributes) const {
  return Naming(name, [&] {
    for (const auto& attribute : attributes) {
      const std::string& key = attribute.first;
      const auto unread = std::find_if(ignored.begin(), ignored.end(), [&](const Ignored& each) {
        return each.key == key || each.key == "*";
      });
      if (unread != ignored.end()) {
        RequireParsed(key, attribute.second, unread->check(attribute.second));
        continue;
      }
      const auto is_it = [&](const auto& setting) { return setting.first == key; };
      if (std::any_of(settings.begin(), settings.end(), is_it) || IsAnnotation(key)) continue;
      Names known;
      for (const auto& setting : settings) known.push_back(setting.first);
      throw InvalidArgument(StrCat("there is no setting '", Excerpt(key), "'; it has ",
                                   known.empty() ? "none" : Join(known)));
    }
    Call call = configure(attributes);
    call.attributes = attributes;
    return call;
  });
}

Arrays Operator::Run(const Call& call, const Arrays& arrays) const {
  return Naming(name, [&] {
    const auto given = static_cast<int64_t>(arrays.size());
    const int64_t wanted = call.num_inputs - (takes_label() ? 1 : 0);
    if (call.num_inputs == Call::kAnyNumber) {
      if (given == 0) throw InvalidArgument("it takes at least one array");
    } else if (given != wanted && given != call.num_inputs) {
      throw InvalidArgument(StrCat("it takes the arrays ",
                                   Join({inputs.begin(), inputs.begin() + wanted}), ", but got ",
                                   given));
    }
    const Dispatch without_label = [](const Operator& op, const Call& own, const Arrays& all) {
      if (!op.takes_label() || static_cast<int64_t>(all.size()) < own.num_inputs)
        return the_dispatch(op, own, all);
      return the_dispatch(op, own, {all.begin(), all.end() - 1});
    };
    return ThreadMode().is_recording ? the_recorder(*this, call, arrays, without_label)
                                     : without_label(*this, call, arrays);
  });
}

Operator& Operator::Aliases(const Names& aliases) {
  for (const std::string& alias : aliases) Registry::Get()->AddAlias(name, alias);
  return *this;
}

Operator& Operator::Roles(std::vector<Role> each) {
  CHECK(each.size() == 1 || each.size() == inputs.size()) << name;
  roles = std::move(each);
  return *this;
}

Role Operator::RoleOf(size_t input) const {
  return roles.empty() ? Role::kData : roles[std::min(input, roles.size() - 1)];
}

Operator& Operator::KeepsShape() {
  keeps_shape = true;
  return *this;
}

Operator& Operator::Applies(Function elementwise) {
  function = elementwise;
  return *this;
}

Context ContextOf(const Arrays& arrays) {
  std::vector<Context> contexts;
  for (const NDArray& array : arrays) contexts.push_back(array.context());
  return OperatorContext(contexts);
}

std::vector<ExprPtr> Operands(const Arrays& arrays) {
  const Context context = ContextOf(arrays);
  std::vector<ExprPtr> operands;
  for (const NDArray& array : arrays) operands.push_back(array.Operand(context));
  return operands;
}

void RequireSameDType(DType a, DType b) {
  if (a == b) return;
  throw InvalidArgument(StrCat("the operands are ", a, " and ", b, "; convert one with astype"));
}

void RequireFloats(DType dtype) {
  if (!IsFloat(dtype))
    throw InvalidArgument(StrCat("it takes floats, not ", dtype, "; use astype"));
}

void RequireShape(const char* input, const Shape& actual, const Shape& expected) {
  if (actual == expected) return;
  throw InvalidArgument(StrCat("the ", input, " has shape ", actual, ", but must have ", expected));
}

}  // namespace mxpool
