// MXNet's lookups.
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {

DMLC_REGISTER_PARAMETER(TakeParams);

namespace {

struct EmbeddingParams : Parameters<EmbeddingParams> {
  int64_t input_dim, output_dim;
  std::string dtype;
  DMLC_DECLARE_PARAMETER(EmbeddingParams) {
    DMLC_DECLARE_FIELD(input_dim);
    DMLC_DECLARE_FIELD(output_dim);
    DMLC_DECLARE_FIELD(dtype).set_default("float32");
  }
};

DMLC_REGISTER_PARAMETER(EmbeddingParams);

NDArray RunTake(const TakeParams& params, const Arrays& in) {
  return Take(in[0], in[1], params.axis, ModeOf(params));
}

void TakeShapes(const TakeParams& params, Shapes& shapes) {
  ModeOf(params);
  const std::optional<Shape>& table = shapes.in[0];
  const std::optional<Shape>& ids = shapes.in[1];
  if (table && ids) shapes.out[0] = table->Replace(table->CheckAxis(params.axis), *ids);
}

int64_t TakeLimit(const TakeParams& params, const Shapes& shapes) {
  const std::optional<Shape>& table = shapes.in[0];
  return table && ModeOf(params) != IdMode::kWrap ? (*table)[table->CheckAxis(params.axis)] : 0;
}

void EmbeddingShapes(const EmbeddingParams& params, Shapes& shapes) {
  if (params.input_dim < 1 || params.output_dim < 1)
    throw InvalidArgument("input_dim and output_dim must be positive");
  const Shape table{params.input_dim, params.output_dim};
  shapes.Suggest(1, table);
  RequireShape("weight", shapes.in[1].value_or(table), table);
  if (const auto& ids = shapes.in[0]) shapes.out[0] = table.Replace(0, *ids);
}

// The dtype setting only suggests the weight's dtype, so a graph that says bfloat16 still runs.
void EmbeddingTypes(const EmbeddingParams& params, DTypes& dtypes) {
  if (DType dtype{}; Parse(params.dtype, dtype) == nullptr) dtypes.Suggest(1, dtype);
}

int64_t EmbeddingLimit(const EmbeddingParams& params, const Shapes& /*shapes*/) {
  return params.input_dim;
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
NDArray RunGather(const NoParams& /*params*/, const Arrays& in) {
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
  const NDArray table(Reshape(in[0].Snapshot(), Shape(merged)));
  const ExprPtr taken = Take(table, NDArray(rows), 0, IdMode::kClip).Snapshot();
  return NDArray::Result(Reshape(Simplify(taken), result));
}

void GatherShapes(const NoParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  const std::optional<Shape>& indices = shapes.in[1];
  if (data && indices) shapes.out[0] = GatheredShape(*data, *indices);
}

void RetainShapes(const NoParams& /*params*/, Shapes& shapes) { shapes.out[0] = shapes.in[0]; }

const bool kLookupsDefined = [] {
  Define<EmbeddingParams>("Embedding", {"data", "weight"},
                          "The rows of the weight that the ids name.",
                          [](const EmbeddingParams& params, const Arrays& in) {
                            return Embedding(in[0], in[1], params.input_dim, params.output_dim);
                          })
      .Aliases({"_contrib_SparseEmbedding"})
      .Ignores<bool>({"sparse_grad", "deterministic"})
      .Roles({Role::kIds, Role::kWeight})
      .InfersShapes(EmbeddingShapes)
      .InfersTypes(EmbeddingTypes)
      .LimitsIds(EmbeddingLimit);
  Define<TakeParams>("take", {"a", "indices"},
                     "`a` with one axis replaced by the entries that are named.", RunTake)
      .Roles({Role::kData, Role::kIds})
      .InfersShapes(TakeShapes)
      .LimitsIds(TakeLimit);
  Define<NoParams>("gather_nd", {"data", "indices"},
                   "The entries whose indices along the first axes are the columns of `indices`.",
                   RunGather)
      .Roles({Role::kData, Role::kIds})
      .InfersShapes(GatherShapes);
  Define<NoParams>(
      "_sparse_retain", {"data", "indices"}, "A row_sparse array that stores exactly these rows.",
      [](const NoParams&, const Arrays& in) { return Retain(in[0], Truncated(in[1])); })
      .Roles({Role::kData, Role::kIds})
      .InfersShapes(RetainShapes);
  return true;
}();

}  // namespace

NDArray Truncated(const NDArray& ids) {
  return IsFloat(ids.dtype()) ? NDArray(Map(Function::kTrunc, ids.Snapshot())) : ids;
}

IdMode ModeOf(const TakeParams& params) {
  return static_cast<IdMode>(Choose("mode", params.mode, {"clip", "wrap", "raise"}));
}

}  // namespace mxpool
