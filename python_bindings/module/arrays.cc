#include "ops/engine/array/operands.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/convert/functions.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/explain/explain.h"
#include "ops/families/files/array_files.h"
#include "ops/families/indexing/functions.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/reshape_codes.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/mask.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_update.h"
#include "python_bindings/module/bindings.h"
#include "python_bindings/module/plain_index.h"

namespace mxpool::python {
namespace {

using DimList = std::vector<int64_t>;
// For each axis: start, step, count, and a list that replaces them.
using Choices = std::vector<std::tuple<int64_t, int64_t, int64_t, std::optional<NDArray>>>;

Selection ToSelection(const Choices& choices, const DimList& shape) {
  Selection selection{{}, Shape(shape)};
  selection.axes.reserve(choices.size());
  for (const auto& [start, step, count, list] : choices) {
    selection.axes.push_back({{start, step, count}, list});
  }
  return selection;
}

nb::tuple ToTuple(const Shape& shape) {
  nb::list dims;
  for (const int64_t dim : shape) dims.append(dim);
  return nb::tuple(dims);
}

void BindHandle(nb::module_& module) {
  nb::class_<NDArray> handle(module, "Array");
  handle.def_prop_ro("shape", [](const NDArray& array) { return ToTuple(array.shape()); })
      .def_prop_ro("dtype", &NDArray::dtype)
      .def_prop_ro("stype", &NDArray::stype)
      .def_prop_ro("context", &NDArray::context)
      .def_prop_ro("is_wide", [](const NDArray& array) { return IsWide(*array.Snapshot()); })
      .def_prop_ro("held_bytes",
                   [](const NDArray& array) { return array.Snapshot()->bulk().held_bytes; })
      .def_prop_ro("reads_external",
                   [](const NDArray& array) { return array.Snapshot()->bulk().external; })
      .def_prop_ro("is_external", &NDArray::is_external)
      .def("shares_cell_with", &NDArray::SharesCellWith)
      .def_prop_ro("is_lazy", &NDArray::is_lazy)
      .def("view",
           [](const NDArray& array, const DimList& shape) { return nd::View(array, Shape(shape)); })
      .def("reshape", [](const NDArray& array, const DimList& codes, bool reverse) {
        return nd::View(array, ApplyReshapeCodes(array.shape(), codes, reverse));
      });
  Bind(handle, "wait", [](const NDArray& array) { ComputeStream(array.context()).Synchronize(); });
  Bind(handle, "select", [](const NDArray& array, const Choices& choices, const DimList& shape) {
    return nd::Index(array, ToSelection(choices, shape));
  });
  Bind(handle, "assign",
       [](NDArray& array, const Choices& choices, const DimList& shape, const NDArray& value) {
         nd::CheckWrite(array, value, false);
         Assign(array, ToSelection(choices, shape), value);
       });
  handle.def(
      "select_plainly",
      [](const NDArray& array, nb::handle key) -> std::optional<NDArray> {
        const std::optional<Selection> selection = PlainSelection(array.shape(), key.ptr());
        if (!selection) return std::nullopt;
        const ReleaseGil release;
        return nd::Index(array, *selection);
      },
      nb::arg().none());
  handle.def(
      "assign_plainly",
      [](NDArray& array, nb::handle key, const NDArray& value) {
        const std::optional<Selection> selection = PlainSelection(array.shape(), key.ptr());
        if (!selection) return false;
        const ReleaseGil release;
        nd::CheckWrite(array, value, false);
        Assign(array, *selection, value);
        return true;
      },
      nb::arg().none(), nb::arg());
  Bind(handle, "astype", nd::AsType);
  Bind(handle, "tostype", nd::AsStorage);
  Bind(handle, "copy_to", nd::Copy);
  Bind(handle, "materialize", nd::Computed);
  Bind(handle, "overwrite", nd::Overwrite);
  Bind(handle, "explain",
       [](const NDArray& array, int64_t k) { return Explain(array.Snapshot(), k); });
  Bind(handle, "save_npy", [](const NDArray& array, const std::filesystem::path& path) {
    SaveNpy(array.Snapshot(), path);
  });
}

void BindMakers(nb::module_& module) {
  Bind(module, "empty", [](Context context, const DimList& shape, DType dtype) {
    return NDArray(DenseArray(context, Shape(shape), dtype, "empty, zeros, ones or full"));
  });
  Bind(module, "arange",
       [](Context context, DType dtype, double start, double stop, double step, int64_t repeat) {
         return NDArray(Arange(context, dtype, start, stop, step, repeat));
       });
  // Unlike the operator, this never stores its result.
  Bind(module, "join_rows",
       [](const Arrays& arrays) { return NDArray(Concatenate(Operands(arrays), 0)); });
}

void BindSparse(nb::module_& module) {
  Bind(module, "row_sparse",
       [](const DimList& shape, const NDArray& values, const NDArray& row_ids, Context context,
          DType dtype) {
         return MakeRowSparse(Shape(shape), Cast(values.Snapshot(), dtype), row_ids, context);
       });
  Bind(module, "to_sparse", nd::AsSparse);
  Bind(module, "csr",
       [](const DimList& shape, const NDArray& values, const NDArray& indices,
          const NDArray& indptr, Context context, DType dtype) {
         return MakeCsr(Shape(shape), Cast(values.Snapshot(), dtype), indices, indptr, context);
       });
  Bind(module, "sort_coordinates",
       [](const DimList& shape, const NDArray& rows, const NDArray& columns) {
         const SortedCoordinates sorted =
             SortCoordinates(Shape(shape), IndexList(rows.StoredValues().value()),
                             IndexList(columns.StoredValues().value()));
         Arrays lists;
         for (const IndexList& list : {sorted.order, sorted.firsts, sorted.indices, sorted.indptr})
           lists.emplace_back(list.On(Context::Cpu()));
         return lists;
       });
  Bind(module, "csr_mask",
       [](const DimList& shape, const NDArray& columns, const NDArray& indptr, Context context) {
         return CsrMask(Shape(shape), IndexList(columns.StoredValues().value()),
                        IndexList(indptr.StoredValues().value()), DType::kBool, context);
       });
  // Takes a pattern from sort_coordinates, which needs no check and no copy.
  Bind(module, "csr_on_pattern",
       [](const DimList& shape, const NDArray& values, const NDArray& indices,
          const NDArray& indptr, Context context, DType dtype) {
         return CsrOf({Shape(shape), Materialize(Cast(values.Snapshot(), dtype), context),
                       OnContext(indices.StoredValues().value(), context),
                       OnContext(indptr.StoredValues().value(), context)});
       });
  Bind(module, "assign_rows", [](NDArray& target, const NDArray& rows, const NDArray& values) {
    nd::CheckWrite(target, values, false);
    AssignRows(target, rows, values);
  });
  Bind(module, "share_row_sparse",
       [](const DimList& shape, const NDArray& values, const NDArray& row_ids) {
         return ShareRowSparse(Shape(shape), values.Snapshot(), row_ids);
       });
  module.def("share", &NDArray::Share);
  Bind(module, "sparse_part", nd::SparsePart);
}

}  // namespace

void BindArrays(nb::module_& module) {
  BindHandle(module);
  BindMakers(module);
  BindSparse(module);
}

}  // namespace mxpool::python
