// MXNet's lookups.
#include "ops/engine/read/upload.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

using ModeText = std::optional<std::string>;

// `in_graphs` is for a node that states no mode.
IdMode ModeOf(const ModeText& mode, Dialect dialect, IdMode in_graphs = IdMode::kClip) {
  const IdMode usual = dialect.is_graph ? in_graphs : IdMode::kRaise;
  const IdMode own =
      mode ? static_cast<IdMode>(Choose("mode", *mode, {"clip", "wrap", "raise"})) : usual;
  return own == IdMode::kClip && dialect.ids == IdMode::kRaise ? IdMode::kRaise : own;
}

int64_t LengthOfAxis(const Call& call, const Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  return data && call.Get<ModeText>("mode") != "wrap"
             ? (*data)[data->CheckAxis(call.Get<int64_t>("axis"))]
             : 0;
}

Shape TableShape(int64_t input_dim, int64_t output_dim, const std::optional<Shape>& weight) {
  if (input_dim < 1 || output_dim < 1)
    throw InvalidArgument(
        StrCat("input_dim and output_dim must be positive, not ", input_dim, " and ", output_dim));
  const Shape table{input_dim, output_dim};
  if (weight && *weight != table)
    throw InvalidArgument(
        StrCat("the weight has shape ", *weight, ", but (input_dim, output_dim) is ", table));
  return table;
}

// The dtype setting only suggests the weight's dtype to inference.
NDArray MxnetEmbedding(In data, In weight, int64_t input_dim, int64_t output_dim, Text /*dtype*/,
                       bool sparse_grad, const ModeText& mode, Dialect dialect) {
  TableShape(input_dim, output_dim, weight.shape());
  return nd::Embedding(data, weight, ModeOf(mode, dialect, dialect.ids.value_or(IdMode::kRaise)),
                       sparse_grad);
}

NDArray MxnetPick(In data, In index, int64_t axis, bool keepdims, const ModeText& mode,
                  Dialect dialect) {
  const Shape kept = data.shape().With(data.shape().CheckAxis(axis), 1);
  const Shape dropped = AtLeastOneAxis(data.shape().Replace(data.shape().CheckAxis(axis), {}));
  if (index.shape() != kept) RequireShape("index", index.shape(), dropped);
  return ShapedAs(nd::Pick(data, index, axis, ModeOf(mode, dialect)), keepdims ? kept : dropped);
}

NDArray BatchTake(In a, In indices, const ModeText& mode, Dialect dialect) {
  const Shape& rows = a.shape();
  if (rows.rank() < 2 || rows.With(rows.rank() - 1, 1).size() != indices.shape().size())
    throw InvalidArgument(StrCat("needs an array of rows and one index for each, not shapes ", rows,
                                 " and ", indices.shape()));
  return nd::Pick(a, indices, -1, ModeOf(mode, dialect));
}

// Each row of the indices names entries of one of the data's first axes.
Shape GatheredShape(const Shape& data, const Shape& indices) {
  if (indices.rank() < 2 || indices[0] < 1 || indices[0] > data.rank()) {
    throw InvalidArgument(StrCat("the indices have shape ", indices,
                                 ", but need two axes or more, ",
                                 "with a row for each of the first axes of shape ", data));
  }
  std::vector<int64_t> dims(indices.begin() + 1, indices.end());
  dims.insert(dims.end(), data.begin() + indices[0], data.end());
  return Shape(dims);
}

// Checks ids that run from -length to length - 1, and returns them as int64 indices. Negative ids
// count from the end.
ExprPtr FromEitherEnd(const ExprPtr& ids, int64_t length, Context context) {
  const auto resolve = [&](const ExprPtr& values, IdMode mode) {
    return Stored(ResolveIds("gather_nd", NDArray(values), length, mode, context));
  };
  const ExprPtr counts_back =
      Map(Function::kLogicalAnd, Map(Function::kLesser, ids, Number{}),
          Map(Function::kGreaterEqual, ids, Number::Of(-static_cast<double>(length))));
  resolve(Map(Function::kKeepUnless, ids, counts_back), IdMode::kRaise);
  return resolve(ids, IdMode::kWrap);
}

// One lookup, in the data with its first axes merged.
ExprPtr Gathered(const Arrays& in) {
  const Shape& shape = in[0].shape();
  const Shape result = GatheredShape(shape, in[1].shape());
  const auto axes = static_cast<int>(in[1].shape()[0]);
  const Context context = ContextOf(in);
  const ExprPtr ids = Reshape(in[1].Snapshot(), AsMatrix(in[1].shape()));
  ExprPtr rows;
  for (int axis = 0; axis < axes; ++axis) {
    const ExprPtr row = Slice(ids, With(WholeRegion(ids->shape()), 0, {axis, 1, 1}));
    const ExprPtr own = FromEitherEnd(Reshape(row, {row->shape().size()}), shape[axis], context);
    const Number length{static_cast<double>(shape[axis]), shape[axis]};
    rows = axis == 0 ? own : Map(Function::kAdd, Map(Function::kMultiply, rows, length), own);
  }
  std::vector<int64_t> merged(shape.begin() + axes - 1, shape.end());
  merged[0] = Shape(shape.begin(), shape.begin() + axes).size();
  const DenseArray indices = ResolveIds("take", NDArray(rows), merged[0], IdMode::kClip, context);
  return Reshape(Simplify(Take("take", Reshape(in[0].Snapshot(), Shape(merged)), 0, indices)),
                 result);
}

const bool kLookupsDefined = [] {
  const std::vector<Role> roles = {Role::kData, Role::kIds};
  Define(
      "Embedding(data, weight, input_dim, output_dim, dtype=float32, sparse_grad=False, mode=None)",
      "The rows of the weight that the ids name. An id out of range raises, unless mode is clip.",
      MxnetEmbedding)
      .Aliases({"_contrib_SparseEmbedding"})
      .Ignores<bool>({"deterministic"})
      .Roles({Role::kIds, Role::kWeight})
      .InfersShapes([](const Call& call, Shapes& shapes) {
        shapes.Suggest(1, TableShape(call.Get<int64_t>("input_dim"),
                                     call.Get<int64_t>("output_dim"), shapes.in[1]));
      })
      .InfersTypes([](const Call& call, DTypes& dtypes) {
        if (DType dtype{}; Parse(call.Get<std::string>("dtype"), dtype) == nullptr)
          dtypes.Suggest(1, dtype);
      })
      .LimitsIds([](const Call& call, const Shapes&) { return call.Get<int64_t>("input_dim"); });
  Define("take(a, indices, axis=0, mode=None)",
         "`a` with one axis replaced by the entries that are named. The mode is raise, clip or "
         "wrap, and in a graph clip by default.",
         [](In a, In indices, int64_t axis, const ModeText& mode, Dialect dialect) {
           return nd::Take(a, indices, axis, ModeOf(mode, dialect));
         })
      .Roles(roles)
      .LimitsIds(LengthOfAxis);
  Define("pick(data, index, axis=-1, keepdims=False, mode=None)",
         "One element from each line along an axis, at its index. The mode is as in take.",
         MxnetPick)
      .Aliases({"choose_element_0index"})
      .Roles(roles)
      .LimitsIds(LengthOfAxis);
  Define("batch_take(a, indices, mode=None)",
         "One element from each row, at its index. The mode is as in take.", BatchTake)
      .Roles(roles)
      .LimitsIds([](const Call&, const Shapes& shapes) {
        const std::optional<Shape>& rows = shapes.in[0];
        return rows ? (*rows)[rows->CheckAxis(-1)] : 0;
      });
  Define(
      "gather_nd(data, indices)",
      "The entries whose indices along the first axes are the columns of `indices`.",
      [](In data, In indices) { return Derived("gather_nd", {data, Detached(indices)}, Gathered); })
      .Roles(roles)
      .InfersShapes([](const Call&, Shapes& shapes) {
        const std::optional<Shape>& data = shapes.in[0];
        const std::optional<Shape>& indices = shapes.in[1];
        if (data && indices) shapes.out[0] = GatheredShape(*data, *indices);
      });
  // Unlike the other lookups, it drops an id's fraction before it checks the range.
  Define("_sparse_retain(data, indices)", "A row_sparse array that stores exactly these rows.",
         [](In data, In rows) {
           return nd::Retain(data, IsFloat(rows.dtype()) ? NDArray(nd::Trunc(rows)) : rows);
         })
      .Roles(roles)
      .InfersShapes([](const Call&, Shapes& shapes) { shapes.out[0] = shapes.in[0]; });
  return true;
}();

}  // namespace
}  // namespace mxpool
