// The typed functions, for Python's operators and NumPy's protocols.
#include "mxpool/functions.h"

#include "ops/families/autograd/tape.h"
#include "ops/families/elementwise/table.h"
#include "ops/families/topk/functions.h"
#include "ops/families/topk/sort.h"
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

  Bind(module, "apply", nd::Apply);
  Bind(module, "where", nd::Where);
  Bind(module, "full", nd::Full);
  Bind(module, "transpose", nd::Transpose);
  Bind(module, "broadcast_to", nd::BroadcastTo);
  Bind(module, "concatenate", nd::Concatenate);
  Bind(module, "stack", nd::Stack);
  Bind(module, "tile", nd::Tile);
  Bind(module, "repeat", nd::Repeat);
  Bind(module, "sum", nd::Sum);
  Bind(module, "mean", nd::Mean);
  Bind(module, "max", nd::Max);
  Bind(module, "min", nd::Min);
  Bind(module, "norm",
       [](const nd::Array& a, const nd::Integers& axes, bool keepdims, int64_t order) {
         return nd::Norm(a, axes, keepdims, order);
       });
  Bind(module, "argmax", [](const nd::Array& a, int64_t axis, bool keepdims) {
    return nd::Argmax(a, axis, keepdims);
  });
  Bind(module, "argmin", [](const nd::Array& a, int64_t axis, bool keepdims) {
    return nd::Argmin(a, axis, keepdims);
  });
  Bind(module, "matmul", nd::Matmul);
  Bind(module, "reshape", nd::Reshape);
  // Of a wide array that is lazy, often only a few places are read.
  Bind(module, "sorted", [](const NDArray& a, int64_t axis, bool gives_indices) {
    const int along = a.shape().CheckAxis(axis);
    const bool has_gradient = !gives_indices && IsRecorded(a);
    if (a.is_lazy() && IsWide(*a.Snapshot()) && along == a.shape().rank() - 1 && !has_gradient)
      return nd::Array(NDArray(Sort(a.Snapshot(), false, gives_indices)));
    const nd::Selected sorted = nd::TopKFor(gives_indices ? Wanted::kIndices : Wanted::kValues, a,
                                            a.shape()[along], {along, true});
    return gives_indices ? sorted.indices : sorted.values;
  });
  Bind(module, "slice_rows", [](const nd::Array& a, int64_t start, int64_t stop, int64_t step) {
    return nd::Slice(a, {{start, stop < 0 ? std::nullopt : std::optional(stop), step}});
  });
}

}  // namespace mxpool::python
