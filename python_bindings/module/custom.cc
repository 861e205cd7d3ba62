// Operators written in Python, as nodes of graphs.
#include "ops/mxnet/catalog/custom.h"

#include "python_bindings/module/bindings.h"

namespace mxpool::python {
namespace {

using KnownDims = std::vector<std::optional<std::vector<int64_t>>>;

// Graphs are built with the GIL, and run without it.
template <typename Result, typename... Args>
Result CallPython(nb::handle function, const Args&... args) {
  std::optional<HoldGil> hold;
  if (PyGILState_Check() == 0) hold.emplace();
  return nb::cast<Result>(function(args...));
}

void Infer(nb::handle infer, const Attributes& settings, Shapes& known) {
  KnownDims given;
  for (const std::optional<Shape>& shape : known.in) {
    given.emplace_back();
    if (shape) given.back().emplace(shape->begin(), shape->end());
  }
  const auto [in, out] = CallPython<std::pair<KnownDims, KnownDims>>(infer, settings, given);
  if (in.size() != known.in.size() || out.size() != known.out.size()) {
    throw InvalidArgument(StrCat("infer_shape gave ", in.size(), " and ", out.size(),
                                 " shapes for ", known.in.size(), " inputs and ", known.out.size(),
                                 " outputs"));
  }
  for (size_t i = 0; i < in.size(); ++i) {
    if (in[i]) known.Suggest(i, Shape(*in[i]));
  }
  for (size_t i = 0; i < out.size(); ++i) {
    if (!out[i]) throw InvalidArgument(StrCat("infer_shape gave no shape for output ", i));
    known.out[i] = Shape(*out[i]);
  }
}

void Supply(nb::callable describe, nb::callable infer, nb::callable run) {
  SetCustomOperators({
      [function = describe.release()](const Attributes& settings) {
        try {
          return CallPython<std::pair<Names, int64_t>>(function, settings).second;
        } catch (const nb::python_error& error) {
          const nb::gil_scoped_acquire hold;
          if (!error.matches(PyExc_Exception)) throw;
          throw InvalidArgument(nb::str(error.value()).c_str());
        }
      },
      [function = infer.release()](const Attributes& settings, Shapes& known) {
        Infer(function, settings, known);
      },
      [function = run.release()](const Attributes& settings, const Arrays& in) {
        return CallPython<Arrays>(function, settings, in);
      },
  });
}

}  // namespace

void BindCustom(nb::module_& module) { module.def("set_custom_operator", Supply); }

}  // namespace mxpool::python
