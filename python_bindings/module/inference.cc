#include "ops/mxnet/graph/inference.h"

#include "ops/mxnet/graph/usage.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

void BindInference(nb::module_& module) {
  module.def("infer_shapes",
             [](const Symbol& symbol, const ByName<PartialShape>& given, bool only_needed) {
               const Inferred<PartialShape> found = InferShapes(
                   symbol, given, only_needed ? Reach::kWhatIsRead : Reach::kEverything);
               return std::pair(found.variables, found.outputs);
             });
  module.def("infer_types", [](const Symbol& symbol, const ByName<DType>& given, bool fills_in) {
    const Inferred<DType> found = InferTypes(symbol, given, fills_in);
    return std::pair(found.variables, found.outputs);
  });
  module.def("infer_run", [](const Symbol& symbol, const ByName<PartialShape>& shapes,
                             const ByName<DType>& dtypes) {
    const auto found = InferRun(symbol, shapes, dtypes);
    return std::pair(found.first.outputs, found.second.outputs);
  });
  nb::class_<Usage>(module, "Usage")
      .def_prop_ro("shape", [](const Usage& usage) { return usage.stated.shape; })
      .def_prop_ro("dtype", [](const Usage& usage) { return usage.stated.dtype; })
      .def_prop_ro("stype", [](const Usage& usage) { return usage.stated.stype; })
      .def_ro("holds_ids", &Usage::holds_ids)
      .def_ro("holds_numbers", &Usage::holds_numbers)
      .def_ro("feeds_ids", &Usage::feeds_ids)
      .def_ro("is_parameter", &Usage::is_parameter)
      .def_ro("has_dense_gradient", &Usage::has_dense_gradient)
      .def_ro("id_limit", &Usage::id_limit)
      .def_ro("width", &Usage::width);
  module.def("usages", UsagesIn);
  module.def("names_other_floats", NamesOtherFloats);
}

}  // namespace mxpool::python
