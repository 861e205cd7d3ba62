// Bare expressions, for a front end with dtypes, gradients and rules for storing of its own.
// Their leaves are placeholders, which get their values at each read.
#include <nanobind/stl/unique_ptr.h>

#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/placeholder.h"
#include "ops/engine/expr/survey.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/embedding/take.h"
#include "ops/families/explain/explain.h"
#include "ops/families/foreign/fingerprint.h"
#include "ops/families/foreign/foreign.h"
#include "ops/families/indexing/patch.h"
#include "ops/families/linear/both_ways.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/topk/extreme.h"
#include "ops/families/topk/sort.h"
#include "python_bindings/module/bindings.h"
#include "storage/array/spare.h"
#include "storage/pool/pool.h"

namespace mxpool::python {
namespace {

struct Node {
  const Expr* operator->() const { return expr.get(); }

  ExprPtr expr;
};

using Lengths = std::vector<int64_t>;
using Nodes = std::vector<Node>;
using Scalar = std::variant<int64_t, double>;

Number NumberOf(const Scalar& scalar) {
  const auto* whole = std::get_if<int64_t>(&scalar);
  return whole != nullptr ? Number{static_cast<double>(*whole), *whole}
                          : Number::Of(std::get<double>(scalar));
}

Dims DimsOf(const Lengths& lengths) { return {lengths.data(), lengths.data() + lengths.size()}; }

std::vector<ExprPtr> ExprsOf(const Nodes& nodes) {
  std::vector<ExprPtr> exprs;
  exprs.reserve(nodes.size());
  for (const Node& node : nodes) exprs.push_back(node.expr);
  return exprs;
}

DenseArray ValuesIn(const NDArray& array) { return array.StoredValues().value(); }

// Slices and lookups are made anew, since their shortcuts need values.
Node Bound(const Node& root, const Nodes& placeholders, const Arrays& values) {
  Replacements made;
  for (size_t i = 0; i < placeholders.size(); ++i)
    made[placeholders[i].expr.get()] = values.at(i).Snapshot();
  for (const ExprPtr& expr : InputsFirst(root.expr)) {
    if (made.count(expr.get()) > 0) continue;
    std::vector<ExprPtr> inputs = expr->inputs();
    for (ExprPtr& input : inputs) input = made.at(input.get());
    const auto* slice = expr->As<SliceOp>();
    const ExprPtr again =
        slice != nullptr ? Slice(inputs[0], slice->ranges) : expr->WithInputs(std::move(inputs));
    made[expr.get()] = expr->Is<TakeOp>() ? Simplify(again) : again;
  }
  return {made.at(root.expr.get())};
}

// Under a transpose, which a product can then absorb.
Node Converted(const Node& a, DType dtype) {
  const auto* transpose = a->As<TransposeOp>();
  if (transpose == nullptr || a->dtype() == dtype || !a->input().inputs().empty())
    return {Cast(a.expr, dtype)};
  return {Transpose(Cast(a->inputs()[0], dtype), transpose->order)};
}

void BindSteps(nb::module_& module) {
  module.def("placeholder", [](const Lengths& shape, DType dtype, Context context) {
    return Node{PlaceholderFor(*Constant(context, Shape(shape), dtype), "an input has no values")};
  });
  module.def("constant", [](const Lengths& shape, DType dtype, Context context, Scalar value) {
    return Node{Constant(context, Shape(shape), dtype, NumberOf(value))};
  });
  module.def("of_array", [](const NDArray& array) { return Node{array.Snapshot()}; });
  module.def("iota", [](int64_t length, Context context) { return Node{Iota(context, length)}; });
  module.def("cast", Converted);
  module.def("map", [](Function function, const Node& a, const Node& b) {
    return Node{Map(function, a.expr, b.expr)};
  });
  module.def("map", [](Function function, const Node& a, Scalar b) {
    return Node{Map(function, a.expr, NumberOf(b))};
  });
  module.def("map", [](Function function, Scalar a, const Node& b) {
    return Node{Map(function, NumberOf(a), b.expr)};
  });
  module.def("select", [](const Node& condition, const Node& x, const Node& y) {
    return Node{Select(condition.expr, x.expr, y.expr)};
  });
  module.def("product", [](const Node& a, const Node& b, const Nodes& bias) {
    return Node{Product(a.expr, b.expr, bias.empty() ? nullptr : bias[0].expr)};
  });
  module.def("reduce", [](int reduction, const Node& a, const Lengths& axes) {
    return Node{ReduceHead(static_cast<Reduction>(reduction), a.expr, DimsOf(axes))};
  });
  module.def("mean",
             [](const Node& a, const Lengths& axes) { return Node{Mean(a.expr, DimsOf(axes))}; });
  module.def("softmax_sums", [](const Node& a) { return Node{SumsOfRows(a.expr)}; });
  module.def("softmax", [](const Node& a, const Node& sums, bool logarithm) {
    return Node{SoftmaxWith(a.expr, sums.expr, logarithm)};
  });
  module.def("sort", [](const Node& a, bool descending, bool gives_indices) {
    return Node{Sort(a.expr, descending, gives_indices)};
  });
  module.def("foreign", [](int64_t kernel, const Nodes& inputs, const Lengths& shape, DType dtype,
                           int64_t whole_axes) {
    return Node{Foreign({inputs.at(0)->context(), Shape(shape), dtype, ExprsOf(inputs)},
                        {kernel, whole_axes})};
  });
}

void BindMoves(nb::module_& module) {
  module.def("reshape", [](const Node& a, const Lengths& shape) {
    return Node{Reshape(a.expr, Shape(shape))};
  });
  module.def("unreshaped",
             [](const Node& a) { return a->Is<ReshapeOp>() ? Node{a->inputs()[0]} : a; });
  module.def("transpose", [](const Node& a, const Lengths& order) {
    return Node{Transpose(a.expr, DimsOf(order))};
  });
  module.def("broadcast", [](const Node& a, const Lengths& shape) {
    return Node{Broadcast(a.expr, Shape(shape))};
  });
  module.def("slice",
             [](const Node& a, const std::vector<std::tuple<int64_t, int64_t, int64_t>>& axes) {
               Region ranges;
               for (const auto& [start, step, count] : axes) ranges.push_back({start, step, count});
               return Node{Slice(a.expr, ranges)};
             });
  module.def("concatenate",
             [](const Nodes& parts, int axis) { return Node{Concatenate(ExprsOf(parts), axis)}; });
  module.def("take", [](const Node& table, int axis, const Node& ids) {
    return Node{Take("take", table.expr, axis, ids.expr)};
  });
  module.def("patch", [](const Node& matrix, const Node& places, const Node& values) {
    return Node{Patch(matrix.expr, places.expr, values.expr)};
  });
}

void BindReads(nb::module_& module) {
  Bind(module, "bound", Bound);
  module.def("scratch_for_line", [](const Node& a, int axis) {
    const Region first = Tiling(WholeRegion(a->shape()), 1)[0].region;
    return Survey(1).ToEvaluate(*a.expr, With(first, axis, Axis::Whole(a->shape()[axis]))).local;
  });
  Bind(module, "explain", [](const Node& a, int64_t k) { return Explain(a.expr, k); });
  Bind(module, "write", [](const Node& a, const NDArray& out) {
    WriteInto(a.expr, ValuesIn(out));
    ComputeStream(out.context()).Synchronize();
  });
  Bind(module, "first_sorted", [](const Node& a, int64_t k, bool descending) {
    const Best best = FirstSorted(a.expr, k, descending);
    return std::pair(Node{Stored(best.values)}, Node{Stored(best.indices)});
  });
  Bind(module, "multiply_both_ways",
       [](const Node& matrix, const Node& right, const NDArray& out,
          const std::vector<std::tuple<NDArray, NDArray, bool>>& others) {
         std::vector<FromLeft> from_left;
         from_left.reserve(others.size());
         for (const auto& [factor, product, is_transposed] : others)
           from_left.push_back({ValuesIn(factor), ValuesIn(product), is_transposed});
         MultiplyBothWays(matrix.expr, right.expr, ValuesIn(out), from_left);
       });
  Bind(module, "visit_tiles", [](const Node& a, nb::handle visit) {
    VisitTiles(a.expr, [&](const Region& region, const DenseArray& values) {
      Lengths starts;
      for (const Axis& axis : region) starts.push_back(axis.start);
      const HoldGil hold;
      visit(starts, CapsuleOf(values));
    });
  });
  module.def("set_foreign_runner", [](nb::callable run) {
    SetForeignRunner([run = run.release()](int64_t kernel, const std::vector<DenseArray>& tiles) {
      const HoldGil hold;
      nb::list capsules;
      for (const DenseArray& tile : tiles) capsules.append(CapsuleOf(tile));
      run(kernel, capsules);
    });
  });
}

DenseArray CopyOf(const ExprPtr& expr, const char* origin) {
  DenseArray copy = Materialize(expr, expr->context(), origin);
  ComputeStream(expr->context()).Synchronize();
  return copy;
}

void BindSnapshots(nb::module_& module) {
  module.def("reinterpreted", [](const NDArray& bytes, const Lengths& shape, DType dtype) {
    return NDArray(ValuesIn(bytes).Reinterpreted(Shape(shape), dtype));
  });
  Bind(module, "fingerprint", [](const NDArray& array) { return Fingerprint(ValuesIn(array)); });
  Bind(module, "copy", [](const NDArray& array) {
    return NDArray(CopyOf(array.Snapshot(), "an input of a wide tensor"));
  });
  Bind(module, "spare_copy", [](const Node& a) -> std::unique_ptr<Spare> {
    try {
      return std::make_unique<Spare>(CopyOf(a.expr, "a spare copy for a wide tensor"));
    } catch (const OutOfMemory&) {
      return nullptr;
    }
  });
  Bind(module, "budget", [](Context context) { return Pool::Get(context).budget(); });
  Bind(module, "room", [](Context context) { return Pool::Get(context).room(); });
  nb::class_<Spare>(module, "Spare").def("get", [](const Spare& self) {
    const std::optional<DenseArray> values = self.Get();
    return values ? std::optional(NDArray(*values)) : std::nullopt;
  });
}

}  // namespace

void BindNodes(nb::module_& module) {
  nb::module_ nodes = module.def_submodule("nodes");
  nb::class_<Node>(nodes, "Node")
      .def_prop_ro("shape", [](const Node& a) { return nb::tuple(nb::cast(Lengths(a->shape()))); })
      .def_prop_ro("dtype", [](const Node& a) { return a->dtype(); })
      .def_prop_ro("context", [](const Node& a) { return a->context(); })
      .def_prop_ro("depth", [](const Node& a) { return a->bulk().depth; });
  BindSteps(nodes);
  BindMoves(nodes);
  BindReads(nodes);
  BindSnapshots(nodes);
}

}  // namespace mxpool::python
