#include <unordered_set>

#include "ops/engine/array/mode.h"
#include "ops/mxnet/graph/program.h"
#include "ops/mxnet/graph/symbol_json.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

// A symbol passes between Python and C++ as a list of its outputs.
void BindGraphs(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<Output>(module, "Output")
      .def_prop_ro("name", &Output::Name)
      .def_ro("index", &Output::index)
      .def_prop_ro("node_name", [](const Output& output) { return output.node->name; })
      .def_prop_ro("node_id", [](const Output& output) { return AddressOf(output.node.get()); })
      .def_prop_ro("operator",
                   [](const Output& output) {
                     return output.node->op ? output.node->op->name : output.node->op_name;
                   })
      .def_prop_ro("attributes", [](const Output& output) { return output.node->attributes; })
      .def_prop_ro("inputs", [](const Output& output) { return output.node->inputs; });
  module.def("variable", Variable);
  module.def("compose", ApplyOperator);
  module.def("internals", [](const Symbol& symbol) {
    Symbol all;
    for (const std::shared_ptr<const Node>& node : NodesOf(symbol)) {
      for (int64_t i = 0; i < node->num_outputs; ++i) all.push_back({node, i});
    }
    return all;
  });
  module.def("list_variables", ListVariables);
  module.def("variables_read", [](const Symbol& symbol) {
    Names names;
    std::unordered_set<std::string> seen;
    for (const std::shared_ptr<const Node>& node : NodesOf(symbol, Reach::kWhatIsRead)) {
      if (node->is_variable() && seen.insert(node->name).second) names.push_back(node->name);
    }
    return names;
  });
  module.def("problems", [](const Symbol& symbol, bool only_needed) {
    return ProblemsIn(symbol, only_needed ? Reach::kWhatIsRead : Reach::kEverything);
  });
  module.def("parse_symbol", [](const std::string& json) { return ParseSymbol(json); });
  module.def("load_symbol", [](const Path& path) { return LoadSymbol(path); });
  module.def("symbol_to_json", SymbolToJson);
  nb::class_<Program>(module, "Program")
      .def(
          "__init__",
          [](Program* self, const Symbol& symbol, std::optional<IdMode> ids, bool for_training) {
            new (self) Program(symbol, ids, for_training ? Reach::kEverything : Reach::kWhatIsRead);
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def_prop_ro("inputs", &Program::inputs)
      .def("run", &Program::Run, WithoutGil())
      .def("record", [](const Program& self, const Arrays& values, bool is_training) {
        const ReleaseGil release;
        const ScopedMode recording({true, is_training});
        return self.Run(values);
      });
}

}  // namespace mxpool::python
