#include "ops/mxnet/registry/operator.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

void BindOperators(nb::module_& module) {
  nb::class_<Operator>(module, "Operator")
      .def_ro("name", &Operator::name)
      .def_ro("summary", &Operator::summary)
      .def_ro("inputs", &Operator::inputs)
      .def_ro("settings", &Operator::settings)
      .def_prop_ro("ignored",
                   [](const Operator& op) {
                     Names keys;
                     for (const Operator::Ignored& each : op.ignored) keys.push_back(each.key);
                     return keys;
                   })
      .def_prop_ro("takes_label", &Operator::takes_label)
      .def(
          "run",
          [](const Operator& op, const Arrays& arrays, const Attributes& attributes) {
            return op.Run(op.Configure(attributes), arrays);
          },
          WithoutGil());
  module.def("operator_names", Operator::AllNames);
  module.def("find_operator", Operator::Find, nb::rv_policy::reference);
}

}  // namespace mxpool::python
