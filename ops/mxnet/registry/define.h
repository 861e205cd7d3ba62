// An operator is a schema and a function, which calls the typed core:
//
//   Define("repeat(data, repeats, axis=None)", "Each entry of an axis, repeated in place.",
//          [](In data, int64_t repeats, std::optional<int64_t> axis) { return ...; });
//
// The parameters' types say what the schema's names are: inputs (In, MaybeIn), or settings, which
// are parsed from text as that type. A parameter of type Arrays takes any number of inputs, and one
// of type Dialect says who calls. Those two have no name in the schema.
#pragma once

#include <tuple>

#include "ops/families/autograd/define.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {

using In = const NDArray&;
using MaybeIn = const std::optional<NDArray>&;
using Text = const std::string&;
using nd::Integers;

struct Parameter {
  enum Kind { kSetting, kInput, kOptionalInput, kAllInputs, kDialect };

  template <typename T>
  static constexpr Kind kKindOf =
      std::is_same_v<T, NDArray> || std::is_same_v<T, nd::Array> ? kInput
      : std::is_same_v<T, std::optional<NDArray>>                ? kOptionalInput
      : std::is_same_v<T, Arrays>                                ? kAllInputs
      : std::is_same_v<T, Dialect>                               ? kDialect
                                                                 : kSetting;

  template <typename T>
  static Parameter Of() {
    if constexpr (kKindOf<T> == kSetting) return {kSetting, Operator::ParseAny<T>};
    return {kKindOf<T>, nullptr};
  }

  Kind kind;
  Operator::Parser parse;
};

// Hands out a call's arguments in order.
struct Arguments {
  template <typename T>
  decltype(auto) Next() {
    constexpr Parameter::Kind kKind = Parameter::kKindOf<T>;
    if constexpr (kKind == Parameter::kSetting) {
      return std::any_cast<const T&>(call.values[settings++]);
    } else if constexpr (kKind == Parameter::kInput) {
      return in[inputs++];
    } else if constexpr (kKind == Parameter::kOptionalInput) {
      return inputs < in.size() ? T(in[inputs++]) : T();
    } else if constexpr (kKind == Parameter::kAllInputs) {
      return (in);
    } else {
      return dialect;
    }
  }

  const Call& call;
  const Arrays& in;
  Dialect dialect;
  size_t inputs = 0;
  size_t settings = 0;
};

Operator& Declare(std::string_view schema, const std::string& summary,
                  const std::vector<Parameter>& parameters);

template <typename Result, typename... Types>
Operator& DefineTyped(std::string_view schema, const std::string& summary,
                      const std::function<Result(Types...)>& function) {
  Operator& op = Declare(schema, summary, {Parameter::Of<std::decay_t<Types>>()...});
  op.run = [function](const Call& call, const Arrays& in, Dialect dialect) {
    Arguments given{call, in, dialect};
    // Braces evaluate from left to right.
    using Tuple = std::tuple<decltype(given.Next<std::decay_t<Types>>())...>;
    return Arrays{std::apply(function, Tuple{given.Next<std::decay_t<Types>>()...})};
  };
  return op;
}

// For static initialisers. `run` returns an array, or Arrays.
template <typename Run>
Operator& Define(std::string_view schema, const std::string& summary, Run run) {
  return DefineTyped(schema, summary, std::function(run));
}

// MXNet's results differ from the core's in their axes of length 1.
inline NDArray ShapedAs(const NDArray& array, const Shape& shape) {
  return array.shape() == shape ? array : NDArray(nd::Reshape(array, shape));
}

}  // namespace mxpool
