// The typed functions, for Python's operators and NumPy's protocols.
#include "mxpool/functions.h"

#include "ops/families/elementwise/table.h"
#include "python_bindings/module/bindings.h"

namespace mxpool::python {

void BindFunctions(nb::module_& module) {
  nb::list dtypes;
  for (const DTypeRow& row : kDTypeTable)
    dtypes.append(nb::make_tuple(row.dtype, row.name, row.size, IsFloat(row.dtype), row.npy,
                                 row.safetensors));
  module.attr("dtypes") = dtypes;
  nb::dict functions;
  nb::dict ufuncs;
  for (const FunctionRow& row : kFunctionTable)
    functions[row.name] = ufuncs[row.ufunc] = nb::cast(row.function);
  module.attr("functions") = functions;
  module.attr("ufuncs") = ufuncs;

  const auto bind = [&](const char* name, auto* function) {
    module.def(name, function, WithoutGil());
  };
  bind("apply", nd::Apply);
  bind("where", nd::Where);
  bind("full", nd::Full);
  bind("transpose", nd::Transpose);
  bind("broadcast_to", nd::BroadcastTo);
  bind("concatenate", nd::Concatenate);
  bind("stack", nd::Stack);
  bind("tile", nd::Tile);
  bind("repeat", nd::Repeat);
  bind("sum", nd::Sum);
  bind("mean", nd::Mean);
  bind("max", nd::Max);
  bind("min", nd::Min);
  bind(
      "norm", +[](const nd::Array& a, const nd::Integers& axes, bool keepdims, int64_t order) {
        return nd::Norm(a, axes, keepdims, order);
      });
  bind(
      "argmax", +[](const nd::Array& a, int64_t axis, bool keepdims) {
        return nd::Argmax(a, axis, keepdims);
      });
  bind(
      "argmin", +[](const nd::Array& a, int64_t axis, bool keepdims) {
        return nd::Argmin(a, axis, keepdims);
      });
  bind("matmul", nd::Matmul);
  bind("reshape", nd::Reshape);
  bind(
      "sort", +[](const nd::Array& a, int64_t axis) {
        const nd::Selected sorted =
            nd::TopK(a, a->shape()[a->shape().CheckAxis(axis)], {axis, true});
        return std::pair(sorted.values, sorted.indices);
      });
  bind(
      "slice_rows", +[](const nd::Array& a, int64_t start, int64_t stop, int64_t step) {
        return nd::Slice(a, {{start, stop < 0 ? std::nullopt : std::optional(stop), step}});
      });
}

}  // namespace mxpool::python
