// Types that pass between Python and C++ in a plainer form. Contexts and dtypes are MXNet's
// numbers.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <optional>

#include "mxpool/array.h"
#include "mxpool/choices.h"
#include "mxpool/function_table.h"
#include "ops/engine/array/ndarray.h"

namespace mxpool::python {

using ContextKey = std::pair<int, int>;
using PlainOperand = std::variant<int64_t, double, NDArray>;

template <typename To, typename From>
To Recast(const From& from) {
  return static_cast<To>(from);
}
template <>
inline Context Recast(const ContextKey& from) {
  return {static_cast<DeviceType>(from.first), from.second};
}
template <>
inline ContextKey Recast(const Context& from) {
  return {static_cast<int>(from.type), from.id};
}
template <>
inline nd::Operand Recast(const PlainOperand& from) {
  return std::visit([](const auto& each) { return nd::Operand(each); }, from);
}

// NOLINTBEGIN(readability-identifier-naming): nanobind's names
template <typename T, typename Plain>
struct CasterVia {
  using Inner = nanobind::detail::make_caster<Plain>;
  using Value = T;
  template <typename U>
  using Cast = nanobind::detail::movable_cast_t<U>;
  static constexpr auto Name = Inner::Name;

  template <typename U>
  static constexpr bool can_cast() {
    return true;
  }
  template <typename Flags>
  bool from_python(nanobind::handle source, Flags flags, nanobind::detail::cleanup_list* cleanup) {
    Inner inner;
    if (source.is_none() || !inner.from_python(source, flags, cleanup)) return false;
    value = Recast<T>(inner.operator nanobind::detail::cast_t<const Plain&>());
    return true;
  }
  static nanobind::handle from_cpp(const T& given, nanobind::rv_policy /*policy*/,
                                   nanobind::detail::cleanup_list* cleanup) {
    return Inner::from_cpp(Recast<Plain>(given), nanobind::rv_policy::move, cleanup);
  }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): nanobind calls these after from_python
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }
  // NOLINTEND(bugprone-unchecked-optional-access)

  std::optional<T> value;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace mxpool::python

#define MXPOOL_CAST_VIA(type, plain)                 \
  template <>                                        \
  struct nanobind::detail::type_caster<mxpool::type> \
      : mxpool::python::CasterVia<mxpool::type, plain> {}
MXPOOL_CAST_VIA(nd::Array, mxpool::NDArray);
MXPOOL_CAST_VIA(nd::Operand, mxpool::python::PlainOperand);
MXPOOL_CAST_VIA(Context, mxpool::python::ContextKey);
MXPOOL_CAST_VIA(DType, int);
MXPOOL_CAST_VIA(StorageType, int);
MXPOOL_CAST_VIA(Function, int);
MXPOOL_CAST_VIA(IdMode, int);
MXPOOL_CAST_VIA(Method, int);
MXPOOL_CAST_VIA(Metric, int);
#undef MXPOOL_CAST_VIA
