// MXNet's products.
#include "ops/engine/read/upload.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/linear/product.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {

DMLC_REGISTER_PARAMETER(DotParams);
DMLC_REGISTER_PARAMETER(LayerParams);

namespace {

// The weight in the dtype that a product with `data` is accumulated in. Weights are not copied,
// wherever they lie, and may be float16 when the data is float32.
ExprPtr Weight(const NDArray& weight, const NDArray& data, Context context) {
  RequireFloats(data.dtype());
  if (weight.dtype() != DType::kFloat16 || data.dtype() != DType::kFloat32) {
    RequireSameDType(data.dtype(), weight.dtype());
  }
  // Put the cast under any transpose, so that the product can absorb the transpose.
  const ExprPtr values = weight.Snapshot();
  const ExprPtr flipped = Untransposed(*values);
  const ExprPtr ready =
      Cast(Upload(flipped != nullptr ? flipped : values, context), ComputeType(data.dtype()));
  const int last = values->shape().rank() - 1;
  return flipped != nullptr ? MoveAxis(ready, last, last - 1) : ready;
}

ExprPtr Data(const NDArray& data, Context context) {
  return Cast(data.Operand(context), ComputeType(data.dtype()));
}

NDArray Multiply(const Factors& factors, DType dtype) {
  const ExprPtr product = Product(factors.left, factors.right, factors.bias);
  return NDArray::Result(Reshape(Cast(product, dtype), factors.result));
}

NDArray RunLayer(const LayerParams& params, const Arrays& in) {
  return Multiply(FactorsOf(params, in), in[0].dtype());
}

void LayerShapes(const LayerParams& params, Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  if (!data || data->rank() == 0 || params.num_hidden < 1) return;
  shapes.Suggest(1, {params.num_hidden, params.flatten ? data->SizeFrom(1) : data->back()});
  shapes.Suggest(2, {params.num_hidden});
}

int64_t LayerWidth(const LayerParams& /*params*/, const Shapes& shapes) {
  const std::optional<Shape>& weight = shapes.in[1];
  return weight ? (*weight)[weight->CheckAxis(-1)] : 0;
}

int64_t DotWidth(const DotParams& params, const Shapes& shapes) {
  const std::optional<Shape>& right = shapes.in[1];
  return right && !params.transpose_a ? (*right)[right->CheckAxis(params.transpose_b ? -1 : 0)] : 0;
}

// The right operand may be float16 when the left is float32.
void DotTypes(const DotParams& /*params*/, DTypes& dtypes) { dtypes.out[0] = dtypes.in[0]; }

[[noreturn]] void RefuseShapes(const DotParams& params, const Arrays& in) {
  throw InvalidArgument(StrCat("cannot multiply shape ", in[0].shape(),
                               params.transpose_a ? ", transposed," : "", " by shape ",
                               in[1].shape(), params.transpose_b ? ", transposed" : ""));
}

NDArray AsAsked(const DotParams& params, const NDArray& result) {
  if (!params.forward_stype) return result;
  const StorageType stype = ChooseStorageType("forward_stype", *params.forward_stype);
  return result.Snapshot()->bulk().abstract ? result : ToStorageType(result, stype);
}

NDArray RunDot(const DotParams& params, const Arrays& in) {
  return AsAsked(params, Multiply(FactorsOf(params, in), in[0].dtype()));
}

NDArray RunBatchDot(const DotParams& params, const Arrays& in) {
  const Context context = ContextOf(in);
  const int last = in[0].shape().rank() - 1;
  if (last < 2 || in[1].shape().rank() != last + 1) RefuseShapes(params, in);
  RequireFloats(in[0].dtype());
  RequireSameDType(in[0].dtype(), in[1].dtype());
  const ExprPtr left = MoveAxis(Data(in[0], context), last, params.transpose_a ? last - 1 : last);
  const ExprPtr right = MoveAxis(Data(in[1], context), last, params.transpose_b ? last - 1 : last);
  if (!std::equal(left->shape().begin(), left->shape().end() - 2, right->shape().begin()) ||
      left->shape()[last] != right->shape()[last - 1]) {
    RefuseShapes(params, in);
  }
  return AsAsked(params, NDArray::Result(Cast(Product(left, right), in[0].dtype())));
}

const bool kLinearDefined = [] {
  Define<LayerParams>("FullyConnected", {"data", "weight", "bias"},
                      "data times the transposed weight, plus the bias.", RunLayer)
      .Roles({Role::kData, Role::kWeight, Role::kWeight})
      .InfersShapes(LayerShapes)
      .NeedsWidth(LayerWidth);
  Define<DotParams>("dot", {"lhs", "rhs"},
                    "The product over the last axis of lhs and the first of rhs.", RunDot)
      .InfersTypes(DotTypes)
      .NeedsWidth(DotWidth);
  Define<DotParams>("batch_dot", {"lhs", "rhs"},
                    "The matrix product for each index of the first axes.", RunBatchDot);
  return true;
}();

}  // namespace

Factors FactorsOf(const LayerParams& params, const Arrays& in) {
  const Context context = ContextOf(in);
  const NDArray& data = in[0];
  data.shape().CheckAxis(0);
  const Shape rows = params.flatten ? AsMatrix(data.shape()) : data.shape();
  if (params.num_hidden < 1)
    throw InvalidArgument(StrCat("num_hidden must be positive, not ", params.num_hidden));
  RequireShape("weight", in[1].shape(), {params.num_hidden, rows.back()});
  const ExprPtr weight = MoveAxis(Weight(in[1], data, context), 0, 1);
  ExprPtr bias;
  if (!params.no_bias) {
    if (in[2].shape() != Shape{params.num_hidden, 1})
      RequireShape("bias", in[2].shape(), {params.num_hidden});
    bias = Reshape(Weight(in[2], data, context), {params.num_hidden});
  }
  return {Reshape(Data(data, context), rows), weight, bias,
          rows.With(rows.rank() - 1, params.num_hidden)};
}

// Contracts the last axis of the left with the first axis of the right. A transposed operand uses
// the axis at its other end.
Factors FactorsOf(const DotParams& params, const Arrays& in) {
  const Context context = ContextOf(in);
  const int left_rank = in[0].shape().rank();
  const int right_rank = in[1].shape().rank();
  if (left_rank == 0 || right_rank == 0) RefuseShapes(params, in);
  const int left_axis = params.transpose_a ? 0 : left_rank - 1;
  const int right_axis = params.transpose_b ? right_rank - 1 : 0;
  const int64_t depth = in[0].shape()[left_axis];
  if (in[1].shape()[right_axis] != depth) RefuseShapes(params, in);

  const Shape columns = in[1].shape().Replace(right_axis, {});
  ExprPtr right = Weight(in[1], in[0], context);
  right = params.transpose_b ? MoveAxis(Reshape(right, {columns.size(), depth}), 0, 1)
                             : Reshape(right, {depth, columns.size()});
  const ExprPtr left = MoveAxis(Data(in[0], context), left_axis, left_rank - 1);
  return {left, right, nullptr, AtLeastOneAxis(left->shape().Replace(left_rank - 1, columns))};
}

}  // namespace mxpool
