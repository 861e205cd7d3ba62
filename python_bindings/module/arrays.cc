#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/autograd/tape.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/explain/explain.h"
#include "ops/families/files/array_files.h"
#include "ops/families/indexing/selection.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/reshape_codes.h"
#include "ops/families/sparse/csr.h"
#include "ops/families/sparse/mask.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_update.h"
#include "ops/mxnet/registry/operator.h"
#include "python_bindings/module/bindings.h"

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

// Refuses a write that would change what the tape has seen. A recorded value may still overwrite
// the whole of an unrecorded array, so that a sum can start from a plain array.
void CheckWrite(const NDArray& target, const NDArray& value, bool is_whole) {
  if (!IsRecorded(target) && (is_whole || !IsRecorded(value))) return;
  throw Unsupported(
      "a write in place has no gradient, so it cannot be recorded. Write x = x + y or use where, "
      "or put the write under autograd.pause()");
}

Gradients NoGradient(const TapeEntry& /*entry*/, const Gradients& /*g*/) {
  throw Unsupported("use the sparse array itself");
}

NDArray RecordedView(const NDArray& array, const Shape& shape) {
  return Recorded("reshape", array, [=](const NDArray& in) { return ReshapedView(in, shape); });
}

void BindHandle(nb::module_& module) {
  nb::class_<NDArray>(module, "Array")
      .def_prop_ro("shape", [](const NDArray& array) { return ToTuple(array.shape()); })
      .def_prop_ro("dtype", [](const NDArray& array) { return static_cast<int>(array.dtype()); })
      .def_prop_ro("stype", [](const NDArray& array) { return static_cast<int>(array.stype()); })
      .def_prop_ro("context", [](const NDArray& array) { return ToKey(array.context()); })
      .def_prop_ro("held_bytes",
                   [](const NDArray& array) { return array.Snapshot()->bulk().held_bytes; })
      .def_prop_ro("reads_external",
                   [](const NDArray& array) { return array.Snapshot()->bulk().external; })
      .def_prop_ro("is_external", &NDArray::is_external)
      .def("shares_cell_with", &NDArray::SharesCellWith)
      .def_prop_ro("is_lazy", &NDArray::is_lazy)
      .def(
          "wait", [](const NDArray& array) { ComputeStream(array.context()).Synchronize(); },
          WithoutGil())
      .def(
          "select",
          [](const NDArray& array, const Choices& choices, const DimList& shape) {
            return Recorded("indexing", array,
                            [selection = ToSelection(choices, shape)](const NDArray& in) {
                              return Select(in, selection);
                            });
          },
          WithoutGil())
      .def(
          "assign",
          [](NDArray& array, const Choices& choices, const DimList& shape, const NDArray& value) {
            CheckWrite(array, value, false);
            Assign(array, ToSelection(choices, shape), value);
          },
          WithoutGil())
      .def("view", [](const NDArray& array,
                      const DimList& shape) { return RecordedView(array, Shape(shape)); })
      .def("reshape",
           [](const NDArray& array, const DimList& codes, bool reverse) {
             return RecordedView(array, ApplyReshapeCodes(array.shape(), codes, reverse));
           })
      .def(
          "astype",
          [](const NDArray& array, int dtype) {
            const auto convert = [=](const NDArray& in) { return AsType(in, ToDType(dtype)); };
            return IsFloat(ToDType(dtype)) ? Recorded("astype", array, convert, PassOn)
                                           : convert(array);
          },
          WithoutGil())
      .def(
          "tostype",
          [](const NDArray& array, int stype) {
            return Recorded(
                "tostype", array,
                [=](const NDArray& in) {
                  return ToStorageType(in, static_cast<StorageType>(stype));
                },
                PassOn);
          },
          WithoutGil())
      .def(
          "copy_to",
          [](const NDArray& array, ContextKey context, int dtype) {
            const auto copy = [=](const NDArray& in) {
              return CopyTo(in, ToContext(context), ToDType(dtype), "array or copy");
            };
            return IsFloat(ToDType(dtype)) ? Recorded("copy", array, copy, PassOn) : copy(array);
          },
          WithoutGil())
      .def(
          "explain", [](const NDArray& array, int64_t k) { return Explain(array.Snapshot(), k); },
          WithoutGil())
      .def(
          "copy_into",
          [](const NDArray& array, NDArray& target) {
            CheckWrite(target, array, true);
            const auto write = [target](const NDArray& in) {
              NDArray written = target;
              CopyInto(in, written);
              return written;
            };
            const Source source = Recorded("out", array, write, PassOn).source();
            if (IsRecorded(array)) target.set_source(source);
          },
          WithoutGil())
      .def(
          "materialize",
          [](const NDArray& array) { return Recorded("materialize", array, Materialized, PassOn); },
          WithoutGil())
      .def(
          "save_npy",
          [](const NDArray& array, const std::filesystem::path& path) {
            SaveNpy(array.Snapshot(), path);
          },
          WithoutGil());
}

void BindMakers(nb::module_& module) {
  module.def(
      "empty",
      [](ContextKey context, const DimList& shape, int dtype) {
        return NDArray(DenseArray(ToContext(context), Shape(shape), ToDType(dtype),
                                  "empty, zeros, ones or full"));
      },
      WithoutGil());
  module.def(
      "arange",
      [](ContextKey context, int dtype, double start, double stop, double step, int64_t repeat) {
        return NDArray(Arange(ToContext(context), ToDType(dtype), start, stop, step, repeat));
      },
      WithoutGil());
  module.def("constant", [](ContextKey context, const DimList& shape, int dtype) {
    return NDArray(Constant(ToContext(context), Shape(shape), ToDType(dtype)));
  });
  // Unlike the operator, this never stores its result.
  module.def(
      "join_rows", [](const Arrays& arrays) { return NDArray(Concatenate(Operands(arrays), 0)); },
      WithoutGil());
  module.def(
      "embedding",
      [](const NDArray& ids, const NDArray& weight, int64_t input_dim, int64_t output_dim,
         bool sparse_grad) {
        if (!IsRecorded(weight)) return Embedding(ids, weight, input_dim, output_dim);
        const Operator& op = *Operator::Find("Embedding");
        const Call call = op.Configure({{"input_dim", std::to_string(input_dim)},
                                        {"output_dim", std::to_string(output_dim)},
                                        {"sparse_grad", sparse_grad ? "True" : "False"}});
        return op.Run(call, {ids, weight})[0];
      },
      WithoutGil());
}

void BindSparse(nb::module_& module) {
  module.def(
      "row_sparse",
      [](const DimList& shape, const NDArray& values, const NDArray& row_ids, ContextKey context,
         int dtype) {
        return MakeRowSparse(Shape(shape), Cast(values.Snapshot(), ToDType(dtype)), row_ids,
                             ToContext(context));
      },
      WithoutGil());
  module.def(
      "to_sparse",
      [](const NDArray& array, int stype, ContextKey context, int dtype) {
        return Recorded(
            "tostype", array,
            [=](const NDArray& in) {
              return ToSparse(in, static_cast<StorageType>(stype), ToDType(dtype),
                              ToContext(context));
            },
            PassOn);
      },
      WithoutGil());
  module.def(
      "csr",
      [](const DimList& shape, const NDArray& values, const NDArray& indices, const NDArray& indptr,
         ContextKey context, int dtype) {
        return MakeCsr(Shape(shape), Cast(values.Snapshot(), ToDType(dtype)), indices, indptr,
                       ToContext(context));
      },
      WithoutGil());
  module.def(
      "csr_rows",
      [](const NDArray& array, int64_t start, int64_t step, int64_t count) {
        return Recorded(
            "a slice of a csr array", array,
            [=](const NDArray& in) { return CsrRows(in, Axis{start, step, count}); }, NoGradient);
      },
      WithoutGil());
  module.def(
      "sort_coordinates",
      [](const DimList& shape, const NDArray& rows, const NDArray& columns) {
        const SortedCoordinates sorted =
            SortCoordinates(Shape(shape), IndexList(rows.StoredValues().value()),
                            IndexList(columns.StoredValues().value()));
        Arrays lists;
        for (const IndexList& list : {sorted.order, sorted.firsts, sorted.indices, sorted.indptr})
          lists.emplace_back(list.On(Context::Cpu()));
        return lists;
      },
      WithoutGil());
  module.def(
      "csr_mask",
      [](const DimList& shape, const NDArray& columns, const NDArray& indptr, ContextKey context) {
        return CsrMask(Shape(shape), IndexList(columns.StoredValues().value()),
                       IndexList(indptr.StoredValues().value()), DType::kBool, ToContext(context));
      },
      WithoutGil());
  // Takes a pattern from sort_coordinates, which needs no check and no copy.
  module.def(
      "csr_on_pattern",
      [](const DimList& shape, const NDArray& values, const NDArray& indices, const NDArray& indptr,
         ContextKey key, int dtype) {
        const Context context = ToContext(key);
        return CsrOf({Shape(shape), Materialize(Cast(values.Snapshot(), ToDType(dtype)), context),
                      OnContext(indices.StoredValues().value(), context),
                      OnContext(indptr.StoredValues().value(), context)});
      },
      WithoutGil());
  module.def(
      "assign_rows",
      [](NDArray& target, const NDArray& rows, const NDArray& values) {
        CheckWrite(target, values, false);
        AssignRows(target, rows, values);
      },
      WithoutGil());
  module.def(
      "share_row_sparse",
      [](const DimList& shape, const NDArray& values, const NDArray& row_ids) {
        return ShareRowSparse(Shape(shape), values.Snapshot(), row_ids);
      },
      WithoutGil());
  module.def("share", &NDArray::Share);
  module.def(
      "retain",
      [](const NDArray& array, const NDArray& rows) {
        const Operator& op = *Operator::Find("_sparse_retain");
        return op.Run(op.Configure({}), {array, rows})[0];
      },
      WithoutGil());
  // Each part shares its buffer with the sparse array until the part is written to.
  module.def(
      "sparse_part",
      [](const NDArray& array, size_t number) {
        const ExprPtr part = SparseParts(array).at(number);
        const DenseArray* stored = StoredArray(*part);
        const auto stored_part = [&](const NDArray&) {
          return Materialized(stored != nullptr ? NDArray::Of(*stored) : NDArray(part));
        };
        return number == 0 ? Recorded("the data of a sparse array", array, stored_part, NoGradient)
                           : stored_part(array);
      },
      WithoutGil());
}

}  // namespace

void BindArrays(nb::module_& module) {
  BindHandle(module);
  BindMakers(module);
  BindSparse(module);
}

}  // namespace mxpool::python
