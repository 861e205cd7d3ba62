// MXNet's operators by name, for nd, sym, graphs read from JSON and nd::Invoke. See define.h.
#pragma once

#include <dmlc/parameter.h>

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "mxpool/choices.h"
#include "mxpool/function_table.h"
#include "ops/engine/array/operands.h"
#include "ops/mxnet/registry/attributes.h"
#include "ops/mxnet/registry/signature.h"

namespace mxpool {

using Names = std::vector<std::string>;

// Whose meanings a call has.
struct Dialect {
  // Graphs keep MXNet's dtypes and arithmetic, because checkpoints depend on them.
  bool is_graph = false;
  // kClip lets Embedding clip, and kRaise lets no lookup do so.
  std::optional<IdMode> ids = {};
};

struct Operator;

// An operator's settings, parsed.
struct Call {
  static constexpr int64_t kAnyNumber = -1;
  static constexpr int64_t kMostOutputs = 100'000;

  // `T` is the type of the operator's parameter.
  template <typename T>
  const T& Get(std::string_view key) const {
    return std::any_cast<const T&>(Find(key));
  }
  const std::any& Find(std::string_view key) const;

  const Operator* op;
  int64_t num_inputs;
  int64_t num_outputs = 1;
  std::vector<std::any> values = {};  // in the order of the operator's settings
  Attributes others = {};             // annotations, and Custom's own settings
};

struct MXPOOL_API Operator {
  using Parser = const char* (*)(std::string_view text, std::any& value);  // as Parse
  using LengthRule = std::function<int64_t(const Call&, const Shapes&)>;

  static const Operator* Find(const std::string& name);
  // The names of all operators, including aliases.
  static Names AllNames();

  // Parses the settings. Errors name the operator.
  Call Configure(const Attributes& attributes) const;
  // Takes an array for each input. The label may be left out, and is read only by a gradient.
  Arrays Run(const Call& call, const Arrays& arrays, Dialect dialect) const;

  Role RoleOf(size_t input) const;
  bool takes_label() const { return !roles.empty() && roles.back() == Role::kLabel; }

  // The rest of an entry, after Define. Each sets the field that it is named after.
  void AddSetting(const std::string& key, const std::string& usual, Parser parse);
  Operator& Aliases(const Names& aliases);
  // Accepts settings that matter only to MXNet's own kernels.
  template <typename T>
  Operator& Ignores(const Names& keys) {
    for (const std::string& key : keys) AddSetting(key, "None", ParseAny<std::optional<T>>);
    return *this;
  }
  Operator& Roles(std::vector<Role> each) { return Set(roles, std::move(each)); }
  Operator& Counts(std::function<void(Call&)> rule) { return Set(count_rule, std::move(rule)); }
  // The last input is taken only if this setting, a bool, has this value.
  Operator& LastInputIf(const char* key, bool value = true);
  Operator& InfersShapes(std::function<void(const Call&, Shapes&)> rule) {
    return Set(shape_rule, std::move(rule));
  }
  Operator& InfersTypes(std::function<void(const Call&, DTypes&)> rule) {
    return Set(type_rule, std::move(rule));
  }
  // The output has the dtype that this setting names, if it names one.
  Operator& TypedBy(const char* key);
  Operator& LimitsIds(LengthRule rule) { return Set(id_limit, std::move(rule)); }
  Operator& NeedsWidth(LengthRule rule) { return Set(row_width, std::move(rule)); }
  Operator& Initialises(Attributes each) { return Set(initializers, std::move(each)); }
  Operator& KeepsShape() { return Set(keeps_shape, true); }
  Operator& KeepsValues() { return Set(keeps_values, true); }
  Operator& Elementwise() { return Set(is_elementwise, true); }
  Operator& Applies(Function each) { return Set(function, std::optional(each)).Elementwise(); }
  Operator& TakesFloats() { return Set(takes_floats, true); }
  Operator& MixesDTypes() { return Set(mixes_dtypes, true); }

  template <typename T>
  static const char* ParseAny(std::string_view text, std::any& value) {
    return Parse(text, value.emplace<T>());
  }

  std::string name;
  std::string summary;
  Names inputs;  // empty if there are none, or any number
  int64_t num_inputs = 0;
  Names optional_inputs;
  std::vector<std::pair<std::string, std::string>> settings;  // with defaults; "" if required
  std::function<Arrays(const Call&, const Arrays&, Dialect)> run;
  std::vector<Role> roles;  // one for each input, or one for all. The default is kData
  Attributes initializers;  // by input, in MXNet's notation, for a variable that is made for it
  bool takes_any_setting = false;
  bool keeps_shape = false;   // the output and the inputs that are read all have one shape
  bool keeps_values = false;  // outside training it gives its input's values, in their order
  bool is_elementwise = false;
  std::optional<Function> function;  // what it maps over its inputs
  // In a graph, the inputs that are numbers share a dtype, except that where they must be floats,
  // those after the first may be narrower, and with mixes_dtypes anything.
  bool takes_floats = false;
  bool mixes_dtypes = false;

  // Each of these may be empty.
  std::function<void(Call&)> count_rule;  // sets the numbers of inputs and outputs, or throws
  // If it gives the outputs' shapes, inference does not build the result over placeholders.
  std::function<void(const Call&, Shapes&)> shape_rule;
  std::function<void(const Call&, DTypes&)> type_rule;
  LengthRule id_limit;   // what ids must stay below, or 0 if there is no limit or it is unknown
  LengthRule row_width;  // how wide the first input's rows must be, judging by the others, or 0

 private:
  template <typename T>
  Operator& Set(T& field, T value) {
    field = std::move(value);
    return *this;
  }
  void CheckDTypesInGraph(const Arrays& arrays) const;

  dmlc::parameter::ParamManager fields_;
};

Operator& NewOperator(const std::string& name);

}  // namespace mxpool
