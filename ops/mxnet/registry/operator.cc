#include "ops/mxnet/registry/operator.h"

#include <dmlc/registry.h>

#include <algorithm>

namespace dmlc {
DMLC_REGISTRY_ENABLE(mxpool::Operator);
}

namespace mxpool {
namespace {

using Registry = dmlc::Registry<Operator>;

// Replaces dmlc's own fields, which misround floats, cannot parse tuples, and give messages that
// name no setting. Its struct is a Call.
class Field final : public dmlc::parameter::FieldAccessEntry {
 public:
  Field(const std::string& key, const std::string& usual, Operator::Parser parse) : parse_(parse) {
    key_ = key;
    description_ = usual;
    CHECK(usual.empty() || parse(usual, usual_) == nullptr) << key;
  }

  void SetDefault(void* call) const override {
    if (description_.empty()) throw InvalidArgument(StrCat(key_, " must be given"));
    static_cast<Call*>(call)->values[index_] = usual_;
  }
  void Set(void* call, const std::string& text) const override {
    RequireParsed(key_, text, parse_(text, static_cast<Call*>(call)->values[index_]));
  }
  dmlc::ParamFieldInfo GetFieldInfo() const override { return {key_, "", "", description_}; }
  std::string GetStringValue(void* /*call*/) const override { return description_; }

 private:
  void PrintDefaultValueString(std::ostream& out) const override { out << description_; }

  Operator::Parser parse_;
  std::any usual_;
};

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

const std::any& Call::Find(std::string_view key) const {
  const auto is_it = [&](const auto& setting) { return setting.first == key; };
  return values.at(std::find_if(op->settings.begin(), op->settings.end(), is_it) -
                   op->settings.begin());
}

Operator& NewOperator(const std::string& name) {
  CHECK(Registry::Find(name) == nullptr) << name;
  return Registry::Get()->__REGISTER__(name);
}

const Operator* Operator::Find(const std::string& name) {
  constexpr std::string_view kSparse = "_sparse_";
  const Operator* found = Registry::Find(name);
  if (found != nullptr || !StartsWith(name, kSparse)) return found;
  return Registry::Find(name.substr(kSparse.size()));
}

Names Operator::AllNames() { return Registry::ListAllNames(); }

Call Operator::Configure(const Attributes& attributes) const {
  return Naming(name, [&] {
    Call call{this, num_inputs, 1, std::vector<std::any>(settings.size())};
    for (const auto& [key, text] : attributes) {
      if (fields_.Find(key) != nullptr) continue;
      call.others.emplace(key, text);
      if (takes_any_setting || IsAnnotation(key)) continue;
      Names known;
      for (const auto& setting : settings) known.push_back(setting.first);
      throw InvalidArgument(StrCat("there is no setting '", Excerpt(key), "'; it has ",
                                   known.empty() ? "none" : Join(known)));
    }
    fields_.RunInit(&call, attributes.begin(), attributes.end(), nullptr,
                    dmlc::parameter::kAllowUnknown);
    if (count_rule) count_rule(call);
    return call;
  });
}

Arrays Operator::Run(const Call& call, const Arrays& arrays, Dialect dialect) const {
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
    if (dialect.is_graph) CheckDTypesInGraph(arrays);
    return run(call, arrays, dialect);
  });
}

void Operator::CheckDTypesInGraph(const Arrays& arrays) const {
  std::optional<DType> first;
  for (size_t i = 0; i < arrays.size() && !(first && mixes_dtypes); ++i) {
    if (RoleOf(i) != Role::kData && RoleOf(i) != Role::kMoved && RoleOf(i) != Role::kWeight)
      continue;
    const DType dtype = arrays[i].dtype();
    first = first.value_or(dtype);
    if (takes_floats) RequireFloats(*first);
    if (!takes_floats || !IsFloat(dtype) || Promote(*first, dtype) != *first)
      RequireSameDType(*first, dtype);
  }
}

Role Operator::RoleOf(size_t input) const {
  return roles.empty() ? Role::kData : roles[std::min(input, roles.size() - 1)];
}

void Operator::AddSetting(const std::string& key, const std::string& usual, Parser parse) {
  settings.emplace_back(key, usual);
  fields_.AddEntry(key, new Field(key, usual, parse));  // takes ownership
}

Operator& Operator::Aliases(const Names& aliases) {
  for (const std::string& alias : aliases) Registry::Get()->AddAlias(name, alias);
  return *this;
}

Operator& Operator::LastInputIf(const char* key, bool value) {
  return Counts(
      [key, value](Call& call) { call.num_inputs -= call.Get<bool>(key) == value ? 0 : 1; });
}

Operator& Operator::TypedBy(const char* key) {
  return InfersTypes([key](const Call& call, DTypes& dtypes) {
    const auto* dtype = std::any_cast<DType>(&call.Find(key));
    dtypes.out[0] = dtype != nullptr ? *dtype : call.Get<std::optional<DType>>(key);
  });
}

}  // namespace mxpool
