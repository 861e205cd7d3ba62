#include "ops/mxnet/catalog/python_names.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

void BindOperators(nb::module_& module) {
  nb::class_<Operator>(module, "Operator")
      .def_ro("name", &Operator::name)
      .def_ro("summary", &Operator::summary)
      .def_ro("inputs", &Operator::inputs)
      .def_ro("optional_inputs", &Operator::optional_inputs)
      .def_ro("settings", &Operator::settings)
      .def_ro("keeps_values", &Operator::keeps_values)
      .def_ro("is_elementwise", &Operator::is_elementwise)
      .def_ro("takes_any_setting", &Operator::takes_any_setting)
      .def_ro("function", &Operator::function)
      .def_prop_ro("takes_label", &Operator::takes_label)
      .def("has_own_dtype",
           [](const Operator& op, size_t input) { return HasOwnType(op.RoleOf(input)); })
      .def("configure", &Operator::Configure);
  nb::class_<Call> call(module, "Call");
  Bind(call, "run", [](const Call& own, const Arrays& in) { return own.op->Run(own, in, {}); });
  module.def("operator_names", Operator::AllNames);
  module.def("find_operator", Operator::Find, nb::rv_policy::reference);

  const auto words = [](std::string_view text) {
    return nb::str(text.data(), text.size()).attr("split")();
  };
  module.attr("methods") = words(kMethods);
  module.attr("viewing_methods") = words(kViewingMethods);
  module.attr("sparse_functions") = words(kSparseFunctions);
  module.attr("beyond_mxnet") = nb::cast(kBeyondMxnet);
  nb::dict arithmetic;
  for (const auto& [name, forms] : Arithmetic())
    arithmetic[name.c_str()] =
        nb::make_tuple(forms.summary, forms.elementwise, forms.scalar, forms.scalar_first);
  module.attr("arithmetic") = arithmetic;
}

}  // namespace mxpool::python
